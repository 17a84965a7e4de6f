// Finds the races between programs, once a launch has run.
//
// It proves that, in the schedule that ran, no two programs touched a byte in conflict without a chain
// of release and acquire between them; and it names every pair of sites that did. It can miss a race
// that needs other values from the atomics than this schedule gave.
#pragma once

#include "core/check.h"
#include "core/scheduler.h"
#include "footprint/replay.h"

namespace triton_san {
namespace races {

// Once a pair of sites is known to race, further searches only refine its count.
constexpr u64 kBudgetForCounting = 256;
constexpr std::size_t kMostListsMerged = 32;

// The accesses by one site, so far, to the stretch under inspection.
struct History {
  // Whatever is ordered after `record` is ordered after the first `covered` accesses too.
  struct Witness {
    const Record *record = nullptr;
    std::size_t covered = 0;
  };

  Records accesses;
  Witness last_write, last_any;
  bool uniform = true; // all wrote the same values
  u64 raced_with = 0;  // a bit for each history that is known to have a data race with this one
};

class Detector {
public:
  Detector(Launch &launch, std::vector<u64> pcs) : launch_(launch), pcs_(std::move(pcs)) {}

  void inspect(u64 begin, u64 end, Records &covering) {
    if (is_harmless(covering.begin(), covering.end()) || !launch_.ask_for_values())
      return;
    begin_ = begin;
    end_ = end;
    std::sort(covering.begin(), covering.end(), [](const Record *a, const Record *b) {
      return std::tie(a->time, a->moment.program, a->site, a->lane) <
             std::tie(b->time, b->moment.program, b->site, b->lane);
    });
    histories_.clear();
    for (const Record *access : covering) {
      auto is_own = [&](const History &history) {
        return history.accesses[0]->site == access->site && history.accesses[0]->origin == access->origin;
      };
      const std::size_t own = std::find_if(histories_.begin(), histories_.end(), is_own) - histories_.begin();
      for (History &history : histories_)
        if (history.accesses[0]->conflicts_with(*access))
          compare(history, *access, own < 64 ? u64(1) << own : 0);
      histories_.resize(std::max(histories_.size(), own + 1));
      History &history = histories_[own];
      history.accesses.push_back(access);
      history.uniform = history.uniform && write_the_same(*history.accesses[0], *access);
    }
  }

  static bool is_harmless(Records::iterator first, Records::iterator last) {
    auto all = [&](auto test) { return std::all_of(first, last, test); };
    return all([&](auto *record) { return record->moment.program == (*first)->moment.program; }) ||
           all([](auto *record) { return !record->writes; }) || all([](auto *record) { return record->atomic; });
  }

private:
  bool write_the_same(const Record &a, const Record &b) const {
    return a.has_values() && b.has_values() && !a.varied && !b.varied && find_difference(a, b, begin_, end_) == end_;
  }

  // The later site first, whichever access came first, so that a pair has one key.
  static FaultKey key_of(const char *name, const Record &a, const Record &b) {
    const bool swapped = std::tie(a.site, a.origin) < std::tie(b.site, b.origin);
    const Record &high = swapped ? b : a, &low = swapped ? a : b;
    return {name, high.site, high.origin, low.site, low.origin};
  }

  void compare(History &history, const Record &later, u64 own_bit) {
    Ordering &ordering = launch_.ordering;
    const Record &sample = *history.accesses[0];
    // A history that wrote one value throughout gives one kind of race, so its first one settles it.
    const bool settles = history.uniform || (history.raced_with & own_bit);
    const bool known = launch_.faults.has(
        key_of(history.uniform && write_the_same(sample, later) ? "same-value-race" : "data-race", sample, later));
    const u64 budget = known ? kBudgetForCounting : UINT64_MAX;

    std::size_t covered = 0;
    for (const History::Witness &witness : {history.last_any, history.last_write})
      if (witness.covered > covered &&
          ordering.order_of(witness.record->moment, later.moment, budget) == Order::Ordered)
        covered = witness.covered;

    const Record *rival = nullptr;
    bool differs = false;
    for (std::size_t i = history.accesses.size(); i-- > covered && !differs && !(rival && settles);) {
      const Record &earlier = *history.accesses[i];
      const Order order = ordering.order_of(earlier.moment, later.moment, budget);
      if (order == Order::Undecided) { // `later` must not become a witness, which would hide races with other sites
        launch_.faults.record(key_of("undecided-order", earlier, later), later.moment.program, [](Details &) {});
        if (!rival)
          return;
        break;
      }
      if (order == Order::Ordered)
        continue;
      differs = !write_the_same(earlier, later);
      rival = differs || !rival ? &earlier : rival;
    }
    if (!rival) {
      history.last_any = {&later, history.accesses.size()};
      if (later.has_values())
        history.last_write = history.last_any;
    } else if (differs || !(history.raced_with & own_bit)) {
      history.raced_with |= differs ? own_bit : 0;
      report(differs ? "data-race" : "same-value-race", *rival, later);
    }
  }

  void report(const char *name, const Record &earlier, const Record &later) {
    launch_.faults.record(key_of(name, earlier, later), later.moment.program, [&](Details &details) {
      u64 byte = earlier.has_values() && later.has_values() ? find_difference(earlier, later, begin_, end_) : begin_;
      byte = byte == end_ ? begin_ : byte;
      details.add("later", later.describe(byte).add("pc", pcs_[later.site]));
      details.add("earlier", earlier.describe(byte).add("pc", pcs_[earlier.site]));
      details.add("weak_link", launch_.ordering.find_weak_link(earlier.moment, later.moment));
    });
  }

  Launch &launch_;
  std::vector<u64> pcs_;
  std::vector<History> histories_;
  u64 begin_ = 0, end_ = 0;
};

inline void find_races(Launch &launch, const std::vector<Worker *> &workers) {
  if (launch.programs < 2 || (launch.wants_values && !launch.is_repeat))
    return;
  Records records;
  std::vector<Scatters *> scatters;
  std::vector<u64> pcs;
  for (Worker *worker : workers) {
    Footprint *footprint = &worker->footprint;
    scatters.push_back(&footprint->scatters);
    // Each thread's records mostly rise already, and merging those is cheaper than sorting all.
    if (workers.size() <= kMostListsMerged) {
      sort_by_address(footprint->records);
      Records merged(records.size() + footprint->records.size());
      std::merge(records.begin(), records.end(), footprint->records.begin(), footprint->records.end(), merged.begin(),
                 has_lower_address);
      records.swap(merged);
    } else {
      records.insert(records.end(), footprint->records.begin(), footprint->records.end());
    }
    pcs.resize(std::max(pcs.size(), footprint->pcs.size()));
    for (std::size_t site = 0; site < footprint->pcs.size(); ++site)
      pcs[site] = std::max(pcs[site], footprint->pcs[site]);
  }
  Scatters::unpack_overlapping(scatters, records, workers[0]->footprint.log);
  Detector detector(launch, std::move(pcs));
  sweep(records, Detector::is_harmless,
        [&](u64 begin, u64 end, Records &covering) { detector.inspect(begin, end, covering); });
}

} // namespace races

struct Races : Check {
  static void on_tensor(const Launch &launch, Tensor &tensor) {
    const bool may_race = (tensor.uses & Writes) || (tensor.may_change() && (tensor.uses & Reads));
    tensor.tracked |= may_race && launch.has_checks_of(Tool::Tsan);
  }

  static void on_footprints(Launch &launch, const std::vector<Worker *> &workers) {
    if (launch.has_checks_of(Tool::Tsan))
      races::find_races(launch, workers);
  }
};

TRITON_SAN_EXPORT inline void triton_san_replay_race(const Replay *replay) { replay_race(current_launch(), *replay); }

} // namespace triton_san
