// The partitions of one program, and what orders them and their asynchronous operations.
//
// A partition is a group of warps with code of its own. Each but the first runs on a fiber, until it waits for
// something that hasn't happened. Data moves when an operation is issued, but the operation is over only for those
// whose clock covers it. So a check that compares clocks finds the races of other schedules too.
#pragma once

#include "core/fiber.h"
#include "footprint/footprint.h"
#include "partitions/mbarrier.h"

#include <array>
#include <memory>
#include <unordered_map>

namespace triton_san {

// The sequences of events that each partition has.
enum class Queue : u32 {
  Own,          // the stretches between its signals
  SharedFenced, // those of them that a proxy fence for shared memory has followed, in any partition
  GlobalFenced, // and likewise for global memory
  Copies,
  Stores,
  Products,
  TensorCore,
  Count
};

struct Partition {
  Stamp stamp(Queue queue, u32 time) const { return {first_sequence + u32(queue), time}; }
  Stamp last(Queue queue) const { return stamp(queue, issued[u32(queue)]); }
  Stamp issue(Queue queue) { return stamp(queue, ++issued[u32(queue)]); }

  Worker *worker = nullptr;
  i64 number = 0;
  u32 first_sequence = 0;
  VectorClock clock;
  std::array<u32, u32(Queue::Count)> issued{};
  std::array<std::deque<u32>, u32(Queue::Count)> groups; // where each that hasn't been waited for ends
  Stamp latest;                                          // of its last access to shared memory

  bool is_running = false, is_spinning = false;
  const MBarrier *awaited = nullptr; // while it stands at a wait, or null at a join
  i64 site = 0;

  Fiber fiber;
  std::array<std::int32_t, kPartitionPosition + 1> position{};
  Footprint::Interval interval;
};

// Some bytes of shared or tensor memory: those whose addresses differ from `address` in the `varying` bits alone.
struct SharedAccess {
  Async event;
  i64 site;
  u64 address, varying;
  i64 placement; // the byte at which the compiler has put its buffer, or kUnplaced
};

class Partitions {
public:
  void begin_program(Worker &worker);
  void end_program() { is_active_ = is_forked_ = false; }
  // Whether the running program tells of its asynchronous operations.
  bool is_active() const { return is_active_; }
  bool is_forked() const { return is_forked_; }
  Partition &current() { return *current_; }

  void fork(i64 number, const std::int32_t *position);
  // abi.py says what the operands of each event are.
  void apply(i64 site, Async event, i64 first, i64 second, i64 third, i64 placement);
  // Lets the others run, for one that spins on global memory. Returns whether any of them got further.
  bool give_way(bool is_idle);
  // Atomics in global memory order partitions too. Those of a program count as one address.
  void order_by_atomic();

private:
  Partition &partition(i64 number);
  MBarrier &barrier_at(u64 address);
  void tick();
  void signal(MBarrier &barrier, i64 arrivals, i64 bytes);
  void wait_for_groups(Queue queue, i64 left);
  void fence(Queue fenced);
  void meet(i64 site, i64 name, i64 threads, i64 own_threads, bool waits);
  void join(i64 site);
  void touch(const SharedAccess &access, u64 barrier);
  template <class Ready> void stand_until(i64 site, const MBarrier *barrier, Ready ready);
  void run_others();
  [[noreturn]] void stall();

  Worker *worker_ = nullptr;
  std::vector<std::unique_ptr<Partition>> all_; // by number; they outlive programs, for their stacks
  std::vector<Partition *> used_;               // by this program, the first one first
  Partition *current_ = nullptr;
  std::unordered_map<u64, MBarrier> barriers_;
  VectorClock atomics_;
  u32 sequences_ = 0;
  u64 progress_ = 0;
  bool is_active_ = false, is_forked_ = false;
};

} // namespace triton_san
