// The data that Python, compiled kernels and the runtime share.
//
// Every field is one 64-bit word, so that python/triton_san/abi.py can mirror a struct as a list of
// names. Change both files together.
#pragma once

#include <cstddef>
#include <cstdint>

#define TRITON_SAN_EXPORT extern "C" __attribute__((visibility("default")))

namespace triton_san {

using i64 = std::int64_t;
using u64 = std::uint64_t;
using u32 = std::uint32_t;
using u8 = std::uint8_t;

struct Program;

enum class Checks : i64 { None, Address, Thread };

enum class Operation : i64 {
  Load,
  Store,
  AtomicLoad,
  AtomicStore,
  Exchange,
  CompareExchange,
  And,
  Or,
  Xor,
  Add,
  AddHalf,
  AddBrainFloat,
  AddFloat,
  Max,
  Min,
  UnsignedMax,
  UnsignedMin,
};

// What a kernel may do with an argument. `Counts` is an integer add whose result nothing uses.
enum Use : i64 {
  Reads = 1,
  Writes = 2,
  ReadsAtomically = 4,
  WritesAtomically = 8,
  Counts32 = 16,
  Counts64 = 32,
  Waits = 64,
};

// Under --instrument-all: moves one element between a tensor and `value`, instrumented by LLVM.
using Accessor = void (*)(void *address, void *value, i64 writes);

// One place in the kernel that touches tensors. A tile is seen as rows by columns.
struct Site {
  Operation operation;
  i64 rows;
  i64 columns;
  i64 size;         // bytes in an element
  i64 acquires;     // between programs, so never with scope="cta"
  i64 releases;     // likewise
  i64 orders_lanes; // acts as a barrier inside the program
  i64 observes;     // an atomic whose result the kernel uses
  i64 waited;       // a loop's exit depends on it
  Accessor accessor;

  i64 lanes() const { return rows * columns; }
  bool atomic() const { return operation >= Operation::AtomicLoad; }
  bool writes() const { return operation != Operation::Load && operation != Operation::AtomicLoad; }
};

using Entry = void (*)(Program *, const i64 *arguments, u8 *arena, const std::int32_t *position);

struct Kernel {
  Entry entry;
  Checks checks;
  i64 arena_bytes;
  i64 argument_count;
  i64 tensor_count;
  const i64 *uses; // one for each tensor, then one for pointers of unknown origin
  const Site *sites;
  const i64 *traces;   // the table that trace.h describes
  i64 cost;            // a rough count of the lanes that one program computes
  i64 observes;        // some site does
  i64 instrumented;    // every site has an accessor
  i64 division_taints; // the taint bits that stand for a division by zero
};

constexpr i64 kUnknownOrigin = -1;
constexpr i64 kUnbounded = INT64_MAX;

struct Trace;

// One axis of an access. Position `i` is active if first <= i < end and mask[i].
struct Axis {
  i64 stride = 0;
  const i64 *offsets = nullptr; // in bytes; replaces the stride
  i64 first = 0;
  i64 end = kUnbounded;
  const u8 *mask = nullptr;
};

// Which unwritten values and divisions by zero reach each lane, a bit for each source.
struct Taint {
  u64 uniform = 0;
  const void *lanes = nullptr;
  i64 size = 0;
};

// The next access. The kernel sets the fields that differ from these defaults, and the runtime
// resets them afterwards. A lane's address is base + row offset + column offset + lane offset.
struct Access {
  u64 base = 0;
  i64 origin = kUnknownOrigin;
  const std::int16_t *origins = nullptr; // for each lane; replaces the origin
  Axis rows;
  Axis columns;
  const i64 *lane_offsets = nullptr;
  const u8 *lane_mask = nullptr;
  const Trace *traced_address = nullptr; // replaces base and offsets
  const Trace *traced_mask = nullptr;    // replaces each axis's first and end
  u64 other = 0;                         // what a masked-off lane loads
  const u8 *others = nullptr;
  u8 *unwritten = nullptr; // out: which lanes loaded a value that nothing wrote
  Taint address_taint;
  Taint value_taint;
};

struct Options {
  i64 threads;
  i64 shuffles;
  u64 seed;
};

enum class Status : i64 { Clean, Paused, Faulty };

} // namespace triton_san
