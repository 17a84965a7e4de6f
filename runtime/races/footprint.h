// What programs touched on the storages that a launch may write, and the checks inside one program.
//
// A program that repeats an access between two atomics adds nothing, so memory follows the footprint
// and not the running time. Lanes are told apart by position alone: a GPU may keep two positions in
// one thread, which is why a missing barrier is only a warning.
#pragma once

#include "memory/plan.h"
#include "races/record.h"

namespace triton_san {

struct Event;

// Hands out memory that is all given back at once.
class Log {
public:
  // Unmaps what earlier launches gave back and the last one did not need.
  static void drop_unused();

  u8 *allocate(std::size_t bytes);
  void clear();

private:
  std::vector<Pages> chunks_;
  std::size_t used_ = 0;
};

class Footprint {
public:
  void begin_program();
  // Adds the lanes in program.plan. `values` is the tile that a plain store wrote.
  void add(const Event &event, const u8 *values);
  // Checks the accesses since the last barrier against each other.
  void barrier(const Program &program);
  void clear();

  Records records;
  std::vector<u64> pcs; // for each site
  Ordering::Thread thread;

private:
  void add_segment(const Event &event, Segment segment, const u8 *values);
  Record *&slot_for(const Record &record);
  void check_lane_conflicts(const Event &event, const u8 *values);

  Log log_;
  Records since_barrier_;
  bool wrote_since_barrier_ = false;
  u32 sequence_ = 0, interval_ = 0, first_sequence_since_barrier_ = 0;

  // The running program's records, by what they touch. A slot is empty unless it has this generation.
  struct Slot {
    Record *record;
    u64 generation;
  };
  std::vector<Slot> slots_;
  u64 generation_ = 0;
  std::size_t filled_ = 0;

  std::vector<u8> packed_;
  std::vector<std::pair<u64, i64>> stored_lanes_;
};

} // namespace triton_san
