#include "memory/check.h"

#include <algorithm>

namespace triton_san {
namespace {

enum class Verdict : u8 { Inactive, Fine, OutsideView, OutOfBounds, Misaligned, Wrapped, Derailed };

bool is_clean(const Taint &taint) { return !taint.uniform && !taint.lanes; }

u64 taint_of(const Taint &taint, i64 lane) {
  return taint.lanes ? read_word(taint.lanes, lane, taint.size) : taint.uniform;
}

// Drops a tile of taints that is all zero, which is the rule.
void simplify(Taint &taint, i64 lanes) {
  if (!taint.lanes)
    return;
  const u8 *bytes = static_cast<const u8 *>(taint.lanes);
  if (bytes[0] == 0 && std::memcmp(bytes, bytes + 1, lanes * taint.size - 1) == 0)
    taint.lanes = nullptr;
}

bool is_in_allocation(Program &program, u64 address, u64 size) {
  if (program.heap_block.holds(address, size))
    return true;
  const Block found = allocation_at(address);
  if (found.end)
    program.heap_block = found;
  return found.holds(address, size);
}

bool clears_at_once(const Event &event) {
  Program &program = event.program;
  const Plan &plan = program.plan;
  const Access &access = program.access;
  Block reach;
  if (plan.origins || access.traced_address || !is_clean(access.address_taint) || event.site.accessor ||
      !plan.aligned() || !plan.find_reach(reach))
    return false;
  const Tensor &tensor = program.launch->tensor(plan.origin);
  if (!tensor.bounded)
    return is_in_allocation(program, reach.begin, reach.end - reach.begin);
  if (!tensor.view.span().holds(reach.begin, reach.end - reach.begin))
    return false;
  bool inside = true;
  if (!tensor.view.dense())
    plan.for_each_piece(
        [&](const Piece &piece) { inside = inside && !piece.scattered && tensor.view.surely_holds(piece); });
  return inside;
}

Verdict judge_lane(const Event &event, i64 lane) {
  Program &program = event.program;
  Launch &launch = *program.launch;
  const Access &access = program.access;
  const u64 address = program.plan.addresses[lane];
  const i64 size = event.site.size;
  if (!program.plan.active[lane])
    return Verdict::Inactive;
  if (taint_of(access.address_taint, lane) & launch.kernel->division_taints)
    return Verdict::Derailed;
  if (access.traced_address && (*access.traced_address)[lane].wrapped() && launch.kernel->checks != Checks::None)
    return Verdict::Wrapped;
  const Tensor &tensor = launch.tensor(program.plan.origin_of(lane));
  // A misaligned element that hangs over the end is still first of all misaligned.
  const bool misaligned = address & (size - 1);
  if (tensor.bounded ? !tensor.storage.holds(address, misaligned ? 1 : size)
                     : !is_in_allocation(program, address, size) &&
                           !is_addressable(launch.mappings, address, size, event.site.writes()))
    return Verdict::OutOfBounds;
  if (misaligned)
    return Verdict::Misaligned;
  return !tensor.bounded || tensor.view.holds(address, size) ? Verdict::Fine : Verdict::OutsideView;
}

// Describes the active lanes for which `faulty` holds.
template <class Faulty> void describe_lanes(Details &details, const Event &event, Faulty faulty) {
  const Plan &plan = event.program.plan;
  const i64 lanes = event.site.lanes();
  std::vector<i64> addresses;
  for (i64 lane = 0; lane < lanes; ++lane)
    if (plan.active[lane] && faulty(lane))
      addresses.push_back(plan.addresses[lane]);
  const auto [lowest, highest] = std::minmax_element(addresses.begin(), addresses.end());
  details.add("address", addresses.front()).add("lowest", *lowest).add("highest", *highest).add("pc", event.pc);
  details.add_lanes("lanes", lanes, [&](i64 lane) { return plan.active[lane] && faulty(lane); });
  details.add_lanes("active", lanes, [&](i64 lane) { return plan.active[lane]; });
}

void report_taints(const Event &event, const Taint &taint, bool in_address) {
  if (is_clean(taint))
    return;
  const Plan &plan = event.program.plan;
  u64 sources = 0;
  for (i64 lane = 0; lane < event.site.lanes(); ++lane)
    sources |= plan.active[lane] ? taint_of(taint, lane) : 0;
  for (; sources; sources &= sources - 1) {
    const int bit = __builtin_ctzll(sources);
    event.program.report({"taint", event.number, plan.origin, bit}, [&](Details &details) {
      describe_lanes(details, event, [&](i64 lane) { return taint_of(taint, lane) >> bit & 1; });
      details.add("in_address", in_address);
    });
  }
}

const char *kind_of(Verdict verdict) {
  switch (verdict) {
  case Verdict::OutsideView:
    return "outside-view";
  case Verdict::OutOfBounds:
    return "out-of-bounds";
  case Verdict::Misaligned:
    return "misaligned-access";
  case Verdict::Wrapped:
    return "integer-overflow";
  default:
    return nullptr;
  }
}

void check_each_lane(const Event &event) {
  Program &program = event.program;
  Plan &plan = program.plan;
  const Access &access = program.access;
  const i64 lanes = event.site.lanes();
  plan.spread_over_lanes(event.site, access);
  report_taints(event, access.address_taint, true);

  std::vector<Verdict> verdicts(lanes);
  using Group = std::tuple<Verdict, i64, i64>;
  auto group_of = [&](i64 lane) -> Group {
    const bool wrapped = verdicts[lane] == Verdict::Wrapped;
    return {verdicts[lane], plan.origin_of(lane), wrapped ? (*access.traced_address)[lane].cause : -1};
  };
  std::map<Group, i64> first_lanes;
  for (i64 lane = 0; lane < lanes; ++lane) {
    verdicts[lane] = judge_lane(event, lane);
    if (kind_of(verdicts[lane]) && (lane == 0 || group_of(lane) != group_of(lane - 1)))
      first_lanes.emplace(group_of(lane), lane);
  }
  for (const auto &entry : first_lanes) {
    const auto [verdict, origin, cause] = entry.first;
    program.report({kind_of(verdict), event.number, origin, cause}, [&](Details &details) {
      describe_lanes(details, event, [&](i64 lane) { return group_of(lane) == entry.first; });
      if (verdicts[entry.second] == Verdict::Wrapped) {
        const Trace::Lane &wrap = (*access.traced_address)[entry.second];
        details.add("left", wrap.left).add("right", wrap.right).add("exact", wrap.exact);
      }
    });
  }

  // A lane outside its view runs: that is legal on a GPU, and the program may depend on it.
  plan.dropped.resize(lanes);
  for (i64 lane = 0; lane < lanes; ++lane) {
    plan.dropped[lane] = verdicts[lane] >= Verdict::OutOfBounds;
    plan.dropped_lanes |= plan.dropped[lane];
    plan.active[lane] &= !plan.dropped[lane];
  }
  plan.build_from_lanes(event.site);
}

} // namespace

void check_access(const Event &event) {
  Program &program = event.program;
  Access &access = program.access;
  Plan &plan = program.plan;
  plan.build(event.site, access);
  if (plan.empty())
    return;
  simplify(access.address_taint, event.site.lanes());
  simplify(access.value_taint, event.site.lanes());
  if (!clears_at_once(event))
    check_each_lane(event);
  else if (!is_clean(access.value_taint))
    plan.spread_over_lanes(event.site, access);
  report_taints(event, access.value_taint, false);
  if (event.site.waited && !plan.empty())
    plan.for_each_lane([&](i64 lane, u64 address) {
      program.wait = {event.number, plan.origin_of(lane), address, read_word(memory_at(address), 0, event.site.size)};
    });
}

} // namespace triton_san
