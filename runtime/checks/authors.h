// Notes, for each element of some arguments, the store and the program that wrote it last. Python gives the memory.
#pragma once

#include "core/check.h"

namespace triton_san {

class Authors : public Check {
public:
  // See launch/authors.py, which takes the tags apart.
  struct Map {
    u64 begin, element_size, count;
    u64 *tags;
    u64 prefix; // the high bits of each tag
  };
  static constexpr u64 kProgramBits = 26, kSiteBits = 12;
  static inline std::vector<Map> maps; // by origin

  void on_admitted(const Event &event) {
    if (maps.empty() || !event.site.writes || event.worker.plan.empty())
      return;
    const Plan &plan = event.worker.plan;
    const u64 site = std::min<u64>(event.number, (1 << kSiteBits) - 1);
    const u64 tag = site << kProgramBits | std::min<u64>(event.worker.program, (1 << kProgramBits) - 1);
    plan.for_each_lane([&](i64 lane, u64 address) {
      const u64 origin = plan.origin_of(lane);
      if (origin >= maps.size() || !maps[origin].count)
        return;
      const Map &map = maps[origin];
      if (const u64 index = (address - map.begin) >> __builtin_ctzll(map.element_size); index < map.count)
        __atomic_store_n(map.tags + index, map.prefix | tag, __ATOMIC_RELAXED);
    });
  }
};

// The maps hold for every launch until they are set again.
TRITON_SAN_EXPORT inline i64 triton_san_map_authors(const Authors::Map *maps, i64 count) {
  Authors::maps.assign(maps, maps + count);
  return 0;
}

} // namespace triton_san
