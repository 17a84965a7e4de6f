// Proves that no two lanes of one store gave an element different values.
#pragma once

#include "core/check.h"

namespace triton_san {

class LaneConflicts : public Check {
public:
  void reset() { stored_lanes_ = decltype(stored_lanes_)(); }

  void on_recorded_store(const Event &event, const u8 *values) {
    if (event.worker.footprint.last_access_rose)
      return;
    const Plan &plan = event.worker.plan;
    const i64 size = event.site.size;
    // Rows that are merely out of order are common, and cheaper to tell apart than their lanes.
    stored_lanes_.clear();
    bool overlap = false;
    plan.for_each_segment([&](const Segment &segment) {
      const u64 last = segment.address + (segment.count - 1) * segment.stride;
      stored_lanes_.emplace_back(std::min(segment.address, last), std::max(segment.address, last));
      overlap |= segment.count > 1 && !segment.stride;
    });
    std::sort(stored_lanes_.begin(), stored_lanes_.end());
    for (std::size_t i = 1; i < stored_lanes_.size(); ++i)
      overlap |= stored_lanes_[i].first <= u64(stored_lanes_[i - 1].second);
    if (!overlap)
      return;

    stored_lanes_.clear();
    plan.for_each_lane([&](i64 lane, u64 address) { stored_lanes_.emplace_back(address, lane); });
    std::sort(stored_lanes_.begin(), stored_lanes_.end());
    const auto found = std::adjacent_find(stored_lanes_.begin(), stored_lanes_.end(), [&](auto &a, auto &b) {
      return a.first == b.first && read_word(values, a.second, size) != read_word(values, b.second, size);
    });
    if (found == stored_lanes_.end())
      return;
    const i64 first = found[0].second, second = found[1].second;
    event.worker.report({"lane-conflict", event.number, plan.origin_of(first)}, [&](Details &details) {
      details.add("address", found->first).add("pair", {first, second});
      details.add("values", {i64(read_word(values, first, size)), i64(read_word(values, second, size))});
    });
  }

private:
  std::vector<std::pair<u64, i64>> stored_lanes_;
};

} // namespace triton_san
