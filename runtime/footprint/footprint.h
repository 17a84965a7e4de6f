// What programs touched on the storages that a launch may write, for the checks that compare accesses.
//
// A program that repeats an access between two atomics adds nothing, so memory follows the footprint
// and not the running time.
#pragma once

#include "footprint/scatters.h"
#include "memory/plan.h"

namespace triton_san {

struct Event;

class Footprint {
public:
  // The stretch since the last barrier of a partition that isn't running.
  struct Interval {
    Records records;
    bool wrote = false;
    u32 number = 0, first_sequence = 0;
  };

  void begin_program();
  void end_program();
  // Adds the lanes in worker.plan. `values` is the tile that a plain store wrote. False if none is tracked.
  bool add(const Event &event, const u8 *values);
  // Whether there were several accesses since the last barrier, and one of them wrote.
  bool may_conflict_since_barrier() const { return wrote_since_barrier_ && sequence_ != first_sequence_since_barrier_; }
  void begin_interval();
  Interval fresh_interval() { return {{}, false, ++intervals_, 0}; }
  void swap_interval(Interval &other);
  void clear();

  Log log;
  Records records; // but for those in `scatters`
  Scatters scatters;
  Records since_barrier;
  bool last_access_rose = true; // each of its segments lay past the one before, so no two lanes met
  std::vector<u64> pcs;         // for each site
  Ordering::Thread thread;

private:
  void add_segment(const Event &event, Segment segment, const u8 *values);
  Record *&slot_for(const Record &record);

  // The running program's records of scattered lanes
  Log lone_log_;
  Records lone_;

  bool wrote_since_barrier_ = false;
  u32 sequence_ = 0, interval_ = 0, intervals_ = 0, first_sequence_since_barrier_ = 0;

  // The running program's records, by what they touch. A slot is empty unless it has this generation.
  struct Slot {
    Record *record;
    u64 generation;
  };
  std::vector<Slot> slots_;
  u64 generation_ = 0;
  std::size_t filled_ = 0;

  std::vector<u8> packed_;
};

} // namespace triton_san
