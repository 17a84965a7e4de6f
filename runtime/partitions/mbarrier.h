// An mbarrier: its counts as they would be if every operation ended at once, and what the end of each phase proves.
//
// A wait asks only for a parity. So it is taken to return as early as any schedule allows, which is at once unless the
// last phase that the waiter knows to be over leaves the barrier with that parity. Then it needs the next phase.
#pragma once

#include "partitions/clock.h"

#include <deque>

namespace triton_san {

class MBarrier {
public:
  explicit MBarrier(u32 sequence) : sequence_(sequence) {}

  void initialize(i64 arrivals_in_a_phase) {
    count = arrivals = arrivals_in_a_phase;
    bytes = 0;
    first_ = ++ended_;
    past_.clear();
    current_ = {};
  }

  // Whoever sees the current phase end knows that this event is over.
  void depend_on(Stamp stamp) {
    current_.needs.push_back(stamp);
    current_.clock.add(stamp);
  }

  void arrive(const VectorClock &clock, i64 more_arrivals, i64 more_bytes) {
    current_.clock.add(clock);
    arrivals -= more_arrivals;
    bytes -= more_bytes;
    if (!count || arrivals || bytes)
      return;
    current_.clock.add(end_of_phase());
    past_.push_back(current_);
    current_.needs.clear();
    arrivals = count;
    ++ended_;
  }

  // False if the waiter must stand until more has happened.
  bool wait(VectorClock &clock, i64 parity) {
    u32 known = known_to(clock);
    auto is_over = [&](Stamp stamp) { return clock.covers(stamp); };
    for (; known < ended_ && std::all_of(phase(known).needs.begin(), phase(known).needs.end(), is_over); ++known)
      clock.add(phase(known).clock);
    return (count && ((known - first_) ^ parity) & 1) || wait_for(clock, {sequence_, known + 1});
  }

  // The same for one phase, which `end_of_phase` once gave.
  bool wait_for(VectorClock &clock, Stamp end) {
    if (end.time > ended_)
      return false;
    if (!clock.covers(end))
      clock.add(phase(end.time - 1).clock);
    return true;
  }

  Stamp end_of_phase() const { return {sequence_, ended_ + 1}; }
  u32 known_to(const VectorClock &clock) const { return std::max(clock[sequence_], first_); }
  i64 phase_number() const { return ended_ - first_; }

  void forget_before(u32 known) {
    while (!past_.empty() && ended_ - past_.size() < known)
      past_.pop_front();
  }

  i64 count = 0;               // of arrivals in each phase; 0 if it isn't initialised
  i64 arrivals = 0, bytes = 0; // that the current phase still lacks

private:
  struct Phase {
    VectorClock clock;
    std::vector<Stamp> needs;
  };
  const Phase &phase(u32 number) const { return past_[past_.size() - (ended_ - number)]; }

  u32 sequence_;
  u32 ended_ = 0, first_ = 0; // phases, counted across initialisations
  std::deque<Phase> past_;
  Phase current_;
};

} // namespace triton_san
