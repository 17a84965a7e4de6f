// Loads and stores, as kernels call them.
#include "core/events.h"
#include "memory/atomics.h"
#include "memory/copy.h"

#include <utility>

namespace triton_san {
namespace {

void record_store(const Event &event, const u8 *values) {
  Worker &worker = event.worker;
  checks_of(worker).each([&](auto &check) { check.on_stored(event, values); });
  if (worker.launch->keeps_footprints && worker.footprint.add(event, values))
    checks_of(worker).each([&](auto &check) { check.on_recorded_store(event, values); });
}

void fill_inactive_lanes(const Event &event, u8 *tile) {
  const Access &access = event.worker.access;
  const Plan &plan = event.worker.plan;
  const i64 lanes = event.site.lanes, size = event.site.size;
  if (plan.active_lanes == lanes)
    return;
  if (access.others) {
    std::memcpy(tile, access.others, lanes * size);
  } else {
    i64 skipped = 0; // a mask such as `offsets < n` keeps a prefix, which the copy overwrites anyway
    if (plan.width == lanes)
      plan.for_each_piece([&](const Piece &piece) { skipped = piece.lane == 0 ? piece.columns : skipped; });
    fill_tile(tile + skipped * size, lanes - skipped, size, access.other);
  }
  for (i64 lane = 0; plan.dropped_lanes && lane < lanes; ++lane)
    if (plan.dropped[lane])
      std::memset(tile + lane * size, 0, size);
}

// Kernels that walk a sequence load one number at a time, as do those that read a length or a page
// number. One element inside a dense view, with nothing attached, needs no plan, and no check could object to it.
bool is_plain_scalar(const Event &event) {
  const Access &access = event.worker.access;
  const SiteTraits &site = event.site;
  const Tensor &tensor = event.worker.launch->tensor(access.origin);
  return site.lanes == 1 && !site.atomic && !site.waited && !site.accessor && access.rows.end > 0 &&
         !access.traced_address && !access.address_taint.uniform && !access.flags && tensor.bounded &&
         !tensor.tracked && !tensor.watched && tensor.view.dense() &&
         tensor.view.span().holds(access.base, site.size) && !(access.base & (site.size - 1)) && event.seen();
}

} // namespace

// Returns the loaded tile: `tile`, or the tensor's own memory if the launch cannot change that.
TRITON_SAN_EXPORT const u8 *triton_san_load(Worker *worker, i64 site, u8 *tile) {
  const Event event(worker, site, __builtin_return_address(0));
  if (is_plain_scalar(event))
    return memory_at(std::exchange(worker->access, {}).base);
  const bool takes_a_turn = event.site.atomic || event.site.observes || event.site.waited;
  if (takes_a_turn)
    worker->await_turn();
  admit(event);
  const Plan &plan = worker->plan;
  if (worker->access.flags)
    std::memset(worker->access.flags, 0, event.site.lanes);
  const Tensor &tensor = worker->launch->tensor(plan.origin);
  const bool steady = !plan.origins && !tensor.watched && !tensor.may_change();
  const u8 *loaded = steady && !event.site.accessor ? plan.in_place(event.site) : nullptr;
  if (!loaded) {
    loaded = tile;
    fill_inactive_lanes(event, tile);
    if (event.site.atomic) {
      run_atomic(event, nullptr, nullptr, tile);
    } else {
      copy_to_tile(event, tile);
      if (worker->launch->keeps_footprints)
        worker->footprint.add(event, nullptr);
    }
    checks_of(*worker).each([&](auto &check) { check.on_loaded(event, tile); });
  }
  worker->access = {};
  if (event.site.observes)
    worker->give_way();
  else if (takes_a_turn)
    worker->go_ahead();
  return loaded;
}

// Judges an access that moves no data.
TRITON_SAN_EXPORT void triton_san_judge(Worker *worker, i64 site) {
  admit(Event(worker, site, __builtin_return_address(0)));
  worker->access = {};
}

// Returns where the kernel is to put the values: `tile`, or straight into the tensor.
TRITON_SAN_EXPORT u8 *triton_san_begin_store(Worker *worker, i64 site, u8 *tile) {
  const Event event(worker, site, __builtin_return_address(0));
  admit(event);
  worker->access = {};
  const bool is_copied = worker->launch->keeps_footprints && worker->launch->keeps_values;
  u8 *target = is_copied || event.site.accessor ? nullptr : worker->plan.in_place(event.site);
  return target ? target : tile;
}

TRITON_SAN_EXPORT void triton_san_end_store(Worker *worker, i64 site, const u8 *values) {
  const Event event(worker, site, __builtin_return_address(0));
  if (values != worker->plan.in_place(event.site))
    copy_from_tile(event, values);
  record_store(event, values);
}

// Stores a tile that is already in memory.
TRITON_SAN_EXPORT void triton_san_store(Worker *worker, i64 site, const u8 *values) {
  const Event event(worker, site, __builtin_return_address(0));
  admit(event);
  worker->access = {};
  copy_from_tile(event, values);
  record_store(event, values);
}

// `expected` is for compare-and-swap. `old` is null if the kernel has no use for it.
TRITON_SAN_EXPORT void triton_san_atomic(Worker *worker, i64 site, const u8 *values, const u8 *expected, u8 *old) {
  const Event event(worker, site, __builtin_return_address(0));
  worker->await_turn();
  admit(event);
  if (worker->access.flags)
    std::memset(worker->access.flags, 0, event.site.lanes);
  if (old && worker->plan.active_lanes != event.site.lanes)
    fill_tile(old, event.site.lanes, event.site.size, 0);
  run_atomic(event, values, expected, old);
  if (old)
    checks_of(*worker).each([&](auto &check) { check.on_loaded(event, old); });
  worker->access = {};
  if (event.site.observes || event.site.orders_lanes)
    worker->give_way();
  else
    worker->go_ahead();
}

} // namespace triton_san
