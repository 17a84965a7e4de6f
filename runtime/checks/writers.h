// Remembers which store or atomic wrote each argument in the last launch, for checks on the host to name.
#pragma once

#include "core/check.h"

namespace triton_san {

class Writers : public Check {
public:
  struct Writer {
    i64 site = kUnbounded, program = 0;

    // The earliest in the source stands for all.
    void meet(const Writer &other) {
      if (std::tie(other.site, other.program) < std::tie(site, program))
        *this = other;
    }
  };
  static inline std::vector<Writer> of_launch; // by origin

  static void on_tensor(const Launch &launch, Tensor &) {
    if (!launch.kernel->replays)
      of_launch.clear();
  }

  void on_admitted(const Event &event) {
    const Plan &plan = event.worker.plan;
    if (!event.site.writes || plan.empty())
      return;
    const Writer writer{event.number, event.worker.program};
    if (plan.origins)
      plan.for_each_lane([&](i64 lane, u64) { add(own_, plan.origins[lane], writer); });
    else
      add(own_, plan.origin, writer);
  }

  void reset() {
    for (std::size_t origin = 0; origin < own_.size(); ++origin)
      add(of_launch, origin, own_[origin]);
    own_.clear();
  }

private:
  static void add(std::vector<Writer> &writers, i64 origin, const Writer &writer) {
    if (origin == kUnknownOrigin)
      return;
    if (writers.size() <= std::size_t(origin))
      writers.resize(origin + 1);
    writers[origin].meet(writer);
  }

  std::vector<Writer> own_;
};

// Gives the site and the program. False if nothing wrote through that argument.
TRITON_SAN_EXPORT inline i64 triton_san_find_writer(u64 origin, Writers::Writer *writer) {
  *writer = origin < Writers::of_launch.size() ? Writers::of_launch[origin] : Writers::Writer{};
  return writer->site != kUnbounded;
}

} // namespace triton_san
