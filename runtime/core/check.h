// What a check may subscribe to. It derives from `Check`, hides the members that it wants, and is listed in
// checks/index.h. Calls are resolved at compile time, so an event that no check wants costs nothing.
//
// Each worker has its own object of each check. The static members are events of the whole launch.
#pragma once

#include "core/worker.h"

#include <algorithm>

namespace triton_san {

// Why a lane of an access is faulty.
struct Objection {
  const char *fault; // null if the lane's fault is reported in some other way
  bool drops;        // the lane must not run
  // What tells two such faults at one site apart, and the details that the first lane adds. Either may be null.
  i64 (*cause)(const Event &, i64 lane) = nullptr;
  void (*describe)(Details &, const Event &, i64 lane) = nullptr;
};

struct Check {
  // Before the launch. It may set the tensor's `tracked` and `watched`.
  static void on_tensor(const Launch &, Tensor &) {}
  // Every unfinished program waits, and none can go on.
  static void on_stall(Launch &, const std::vector<Worker *> &) {}
  // After a launch that kept footprints.
  static void on_footprints(Launch &, const std::vector<Worker *> &) {}
  // When the launch's state is let go.
  void reset() {}

  // An access with active lanes, which has been planned and not yet judged.
  void on_access(const Event &) {}
  // Whether it is sure to have no objection to any lane. `reach` holds them all, and they have one origin.
  bool clears(const Event &, const Block & /* reach */) { return true; }
  // Unless every check clears the access, the first objection to each active lane stands.
  const Objection *judge(const Event &, i64 /* lane */, u64 /* address */) { return nullptr; }
  // The plan holds the lanes that will run.
  void on_admitted(const Event &) {}

  // A tile has been loaded, from a tensor that may be `watched`, or an atomic has returned one that is used.
  void on_loaded(const Event &, u8 * /* tile */) {}
  // An atomic is about to run, under the launch's lock.
  void on_atomic(const Event &, const u8 * /* values */) {}
  // A plain store has run.
  void on_stored(const Event &, const u8 * /* values */) {}
  // A plain store has been added to the footprint.
  void on_recorded_store(const Event &, const u8 * /* values */) {}
  // The program has ended or come to a barrier, in a launch that keeps footprints.
  void on_barrier(Worker &) {}

  // A program with asynchronous operations or partitions starts.
  void on_partitions_begin() {}
  // Its current partition touches shared memory. The access's stamp is that partition's `latest`.
  void on_shared_access(Worker &, const SharedAccess &) {}
  // Every one of its unfinished partitions waits, and none can go on.
  void on_partitions_stalled(Worker &, const std::vector<const Partition *> & /* waiting */, i64 /* partitions */) {}
};

// Gives the fields of Python's `Reach`, for the active lanes for which `faulty` holds. The plan must have been
// spread over lanes.
template <class Faulty> void describe_reach(Details &details, const Event &event, Faulty faulty) {
  const Plan &plan = event.worker.plan;
  const i64 lanes = event.site.lanes;
  std::vector<i64> addresses;
  for (i64 lane = 0; lane < lanes; ++lane)
    if (plan.active[lane] && faulty(lane))
      addresses.push_back(plan.addresses[lane]);
  const auto [lowest, highest] = std::minmax_element(addresses.begin(), addresses.end());
  details.add("address", addresses.front()).add("lowest", *lowest).add("highest", *highest).add("pc", event.pc);
  details.blame_lanes(lanes, [&](i64 lane) { return plan.active[lane] && faulty(lane); });
  details.add_runs("active", lanes, [&](i64 lane) { return plan.active[lane]; });
}

template <class... Each> class CheckList {
public:
  static void on_tensor(const Launch &launch, Tensor &tensor) { (Each::on_tensor(launch, tensor), ...); }
  static void on_stall(Launch &launch, const std::vector<Worker *> &waiting) { (Each::on_stall(launch, waiting), ...); }
  static void on_footprints(Launch &launch, const std::vector<Worker *> &workers) {
    (Each::on_footprints(launch, workers), ...);
  }

  template <class One> One &get() { return std::get<One>(checks_); }
  template <class Call> void each(Call call) { (call(std::get<Each>(checks_)), ...); }
  // Stops at the first check for which the call gives false.
  template <class Call> bool all(Call call) { return (call(std::get<Each>(checks_)) && ...); }

private:
  std::tuple<Each...> checks_;
};

} // namespace triton_san
