// Works out an integer expression lane by lane, both as the kernel wraps it and in 64 bits.
//
// Kernels compute addresses in 64 bits, together with a bound that proves that nothing wrapped. Only
// when the proof fails do they come here, so the exact path costs a kernel no code but a call.
#pragma once

#include "core/support.h"

#include <array>
#include <unordered_map>
#include <vector>

namespace triton_san {

struct Trace {
  struct Lane {
    i64 real;  // what the kernel computes
    i64 exact; // what 64-bit arithmetic gives
    i64 cause; // where the two first differed, and that operation's operands
    i64 left, right;

    bool wrapped() const { return real != exact; }
  };

  // A uniform value has one lane.
  const Lane &operator[](i64 lane) const { return lanes[lane & (lanes.size() - 1)]; }

  std::vector<Lane> lanes;
};

class Tracer {
public:
  // The result lasts until this expression has been traced twice more, since a loop may carry it.
  const Trace &trace(const i64 *table, i64 expression, const i64 *leaves);
  void clear() {
    if (!results_.empty())
      results_.clear();
  }

private:
  std::vector<Trace> steps_;
  std::unordered_map<i64, std::pair<std::array<Trace, 2>, bool>> results_;
};

} // namespace triton_san
