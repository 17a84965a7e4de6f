// Vector clocks, for what is ordered within one program.
#pragma once

#include "core/support.h"

#include <algorithm>
#include <vector>

namespace triton_san {

// An event: the `time`th of a sequence whose events end in order.
struct Stamp {
  u32 sequence = 0;
  u32 time = 0;
};

// How many events of each sequence are over at some point of a program, whatever the schedule.
class VectorClock {
public:
  u32 operator[](u32 sequence) const { return sequence < times_.size() ? times_[sequence] : 0; }
  bool covers(Stamp stamp) const { return (*this)[stamp.sequence] >= stamp.time; }

  void add(Stamp stamp) {
    if (stamp.sequence >= times_.size())
      times_.resize(stamp.sequence + 1);
    times_[stamp.sequence] = std::max(times_[stamp.sequence], stamp.time);
  }

  void add(const VectorClock &other) {
    times_.resize(std::max(times_.size(), other.times_.size()));
    for (std::size_t i = 0; i < other.times_.size(); ++i)
      times_[i] = std::max(times_[i], other.times_[i]);
  }

  void clear() { times_.clear(); }

private:
  std::vector<u32> times_;
};

} // namespace triton_san
