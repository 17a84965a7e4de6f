#include "memory/admit.h"

#include "core/events.h"

namespace triton_san {

namespace {

bool clears_at_once(const Event &event) {
  const Plan &plan = event.worker.plan;
  Block reach;
  return !plan.origins && !event.site.accessor && plan.find_reach(reach) &&
         checks_of(event.worker).all([&](auto &check) { return check.clears(event, reach); });
}

const Objection *judge_lane(const Event &event, i64 lane) {
  const Plan &plan = event.worker.plan;
  const Objection *objection = nullptr;
  if (plan.active[lane])
    checks_of(event.worker).all([&](auto &check) {
      return !(objection = check.judge(event, lane, plan.addresses[lane]));
    });
  return objection;
}

void judge_each_lane(const Event &event) {
  Worker &worker = event.worker;
  Plan &plan = worker.plan;
  const i64 lanes = event.site.lanes;
  plan.spread_over_lanes(event.site, worker.access);

  // Lanes with one objection, origin and cause are one fault.
  std::vector<const Objection *> objections(lanes);
  using Group = std::tuple<const Objection *, i64, i64>;
  auto group_of = [&](i64 lane) -> Group {
    const Objection *objection = objections[lane];
    return {objection, plan.origin_of(lane), objection && objection->cause ? objection->cause(event, lane) : -1};
  };
  std::map<Group, i64> first_lanes;
  for (i64 lane = 0; lane < lanes; ++lane) {
    objections[lane] = judge_lane(event, lane);
    if (objections[lane] && objections[lane]->fault && (lane == 0 || group_of(lane) != group_of(lane - 1)))
      first_lanes.emplace(group_of(lane), lane);
  }
  for (const auto &entry : first_lanes) {
    const auto [objection, origin, cause] = entry.first;
    worker.report({objection->fault, event.number, origin, cause}, [&](Details &details) {
      describe_reach(details, event, [&](i64 lane) { return group_of(lane) == entry.first; });
      if (const auto describe = objections[entry.second]->describe)
        describe(details, event, entry.second);
    });
  }

  plan.dropped.resize(lanes);
  for (i64 lane = 0; lane < lanes; ++lane) {
    plan.dropped[lane] = objections[lane] && objections[lane]->drops;
    plan.dropped_lanes |= plan.dropped[lane];
    plan.active[lane] &= !plan.dropped[lane];
  }
  plan.build_from_lanes(event.site);
}

} // namespace

void admit(const Event &event) {
  Worker &worker = event.worker;
  Plan &plan = worker.plan;
  plan.build(event.site, worker.access);
  event.note_seen(plan.active_lanes == event.site.lanes ? Reached : Reached | MaskedOff);
  if (plan.empty())
    return;
  checks_of(worker).each([&](auto &check) { check.on_access(event); });
  if (!clears_at_once(event))
    judge_each_lane(event);
  checks_of(worker).each([&](auto &check) { check.on_admitted(event); });
  if (event.site.waited && !plan.empty())
    plan.for_each_lane([&](i64 lane, u64 address) {
      worker.wait = {event.number, plan.origin_of(lane), address, read_word(memory_at(address), 0, event.site.size)};
    });
}

} // namespace triton_san
