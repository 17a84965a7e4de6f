// Proves that no two lanes of a program touched one byte in conflict with no barrier between.
//
// Lanes are told apart by their threads where both accesses have a layout, and otherwise by position. A GPU may keep
// two positions in one thread, so this is only a warning. A `shared` scalar is read from every position.
#pragma once

#include "core/check.h"

namespace triton_san {

class Barriers : public Check {
public:
  void on_barrier(Worker &worker) {
    if (!worker.footprint.may_conflict_since_barrier())
      return;
    auto harmless = [&](auto first, auto last) {
      auto all = [&](auto test) { return std::all_of(first, last, test); };
      return all([&](auto *record) { return same_lanes(worker, **first, *record) && !is_shared(worker, *record); }) ||
             all([&](auto *record) { return record->sequence == (*first)->sequence; }) ||
             all([](auto *record) { return !record->writes; }) || all([](auto *record) { return record->atomic; });
    };
    Records &records = worker.footprint.since_barrier;
    auto by_copy_engine = [&](auto *record) {
      return traits(worker, *record).pending && traits(worker, *record).proxied;
    };
    if (worker.partitions.is_active())
      records.erase(std::remove_if(records.begin(), records.end(), by_copy_engine), records.end());
    sweep(records, harmless, [&](u64 begin, u64 end, Records &covering) { check_lanes(worker, begin, end, covering); });
  }

private:
  static const SiteTraits &traits(const Worker &worker, const Record &record) {
    return worker.launch->kernel->sites[record.site];
  }
  static bool is_shared(const Worker &worker, const Record &record) { return traits(worker, record).shared; }

  static i64 thread_of(u64 owners, i64 lane) {
    i64 thread = 0;
    for (i64 bit = 0; bit < kThreadBits; ++bit, owners >>= kOwnerBits)
      thread |= ((lane << 1 >> zero_extend(owners, kOwnerBits)) & 1) << bit;
    return thread;
  }

  static bool same_lanes(const Worker &worker, const Record &a, const Record &b) {
    return traits(worker, a).owners == traits(worker, b).owners && a.address == b.address && a.stride == b.stride &&
           a.size == b.size && a.lane == b.lane && (a.lane_step == b.lane_step || a.count == 1 || b.count == 1);
  }

  // Looks for two accesses to begin..end-1 from different lanes, one of which writes.
  static void check_lanes(const Worker &worker, u64 begin, u64 end, Records &covering) {
    auto differing_byte = [&](const Record &a, const Record &b) {
      if (is_shared(worker, a) || is_shared(worker, b))
        return begin;
      if (const u64 first = traits(worker, a).owners, second = traits(worker, b).owners; first && second) {
        u64 byte = begin;
        while (byte < end && thread_of(first, a.lane_at(byte)) == thread_of(second, b.lane_at(byte)))
          byte += std::min(a.size, b.size);
        return std::min(byte, end);
      }
      return a.lane_at(begin) != b.lane_at(begin) ? begin : a.lane_at(end - 1) != b.lane_at(end - 1) ? end - 1 : end;
    };
    // For each site, two records from different lanes and two from different accesses stand for all.
    std::sort(covering.begin(), covering.end(), [](auto *a, auto *b) {
      return std::tie(a->site, a->sequence, a->lane) < std::tie(b->site, b->sequence, b->lane);
    });
    Records samples;
    for (auto first = covering.begin(), last = first; first != covering.end(); first = last) {
      last = std::find_if(first, covering.end(), [&](auto *record) { return record->site != (*first)->site; });
      samples.push_back(*first);
      for (auto found :
           {std::find_if(first, last, [&](auto *record) { return differing_byte(**first, *record) != end; }),
            std::find_if(first, last, [&](auto *record) { return record->sequence != (*first)->sequence; })})
        if (found != last)
          samples.push_back(*found);
    }
    Launch &launch = *worker.launch;
    for (const Record *a : samples)
      for (const Record *b : samples) {
        const u64 byte = differing_byte(*a, *b);
        if (a->sequence < b->sequence && a->conflicts_with(*b) && byte != end && launch.ask_for_values())
          launch.faults.record(
              {"missing-barrier", b->site, b->origin, a->site, a->origin}, worker.program,
              [&](Details &details) { details.add("later", b->describe(byte)).add("earlier", a->describe(byte)); });
      }
  }
};

} // namespace triton_san
