// Finds the addresses to which several programs add floats, in an order that a GPU doesn't repeat.
#pragma once

#include "checks/floats.h"
#include "core/check.h"

#include <unordered_map>

namespace triton_san {

class SumOrder : public Check {
public:
  void reset() {
    if (!first_adders_.empty())
      first_adders_ = decltype(first_adders_)();
  }

  void on_atomic(const Event &event, const u8 *values) {
    if (!event.site.sums_floats)
      return;
    const Worker &worker = event.worker;
    const FloatTile addends{event.site.size == 8   ? FloatType::F64
                            : event.site.size == 4 ? FloatType::F32
                                                   : FloatType::F16, // which has the zeros of a bfloat16 too
                            values};
    std::vector<u8> is_shared;
    worker.plan.for_each_lane([&](i64 lane, u64 address) {
      if (addends[lane] == 0)
        return;
      const i64 other = first_adders_.try_emplace(address, worker.program).first->second;
      if (other == worker.program)
        return;
      if (is_shared.empty()) {
        is_shared.resize(event.site.lanes);
        shown_ = {lane, address, other};
      }
      is_shared[lane] = 1;
    });
    if (!is_shared.empty())
      worker.report({"sum-order", event.number, worker.plan.origin_of(shown_.lane)}, [&](Details &details) {
        details.add("address", shown_.address).add("other", shown_.other);
        details.blame_lanes(event.site.lanes, [&](i64 lane) { return is_shared[lane]; });
      });
  }

private:
  static inline std::unordered_map<u64, i64> first_adders_; // guarded by the launch's lock on atomics
  struct {
    i64 lane;
    u64 address;
    i64 other;
  } shown_{};
};

} // namespace triton_san
