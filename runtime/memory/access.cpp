// Loads and stores, as kernels call them.
#include "memory/atomics.h"
#include "memory/copy.h"

#include <utility>

namespace triton_san {
namespace {

bool may_be_unwritten(const Program &program) {
  return program.plan.origins || program.launch->tensor(program.plan.origin).unwritten_window;
}

// Unwritten elements read as zero, as fresh memory does on a GPU.
void mark_unwritten(const Event &event, u8 *tile) {
  const Program &program = event.program;
  u8 *flags = program.access.unwritten;
  const i64 size = event.site.size;
  program.plan.for_each_lane([&](i64 lane, u64 address) {
    const Tensor &tensor = program.launch->tensor(program.plan.origin_of(lane));
    if (!tensor.unwritten_window || !tensor.is_unwritten(address, size))
      return;
    std::memset(tile + lane * size, 0, size);
    if (flags)
      flags[lane] = 1;
  });
}

void fill_inactive_lanes(const Event &event, u8 *tile) {
  const Access &access = event.program.access;
  const Plan &plan = event.program.plan;
  const i64 lanes = event.site.lanes(), size = event.site.size;
  if (plan.active_lanes == lanes)
    return;
  if (access.others) {
    std::memcpy(tile, access.others, lanes * size);
  } else {
    i64 skipped = 0; // the usual mask keeps a prefix
    if (plan.width == lanes)
      plan.for_each_piece([&](const Piece &piece) { skipped = piece.lane == 0 ? piece.columns : skipped; });
    fill_tile(tile + skipped * size, lanes - skipped, size, access.other);
  }
  for (i64 lane = 0; plan.dropped_lanes && lane < lanes; ++lane)
    if (plan.dropped[lane])
      std::memset(tile + lane * size, 0, size);
}

// Kernels that walk a sequence load one number at a time, and most of those need no plan.
bool is_plain_scalar(const Event &event) {
  const Access &access = event.program.access;
  const Site &site = event.site;
  const Tensor &tensor = event.program.launch->tensor(access.origin);
  return site.lanes() == 1 && !site.atomic() && !site.waited && !site.accessor && access.rows.end > 0 &&
         !access.traced_address && !access.address_taint.uniform && !access.unwritten && tensor.bounded &&
         !tensor.tracked && !tensor.unwritten_window && tensor.view.dense() &&
         tensor.view.span().holds(access.base, site.size) && !(access.base & (site.size - 1));
}

} // namespace

// Returns the loaded tile: `tile`, or the tensor's own memory if the launch cannot change that.
TRITON_SAN_EXPORT const u8 *triton_san_load(Program *program, i64 site, u8 *tile) {
  const Event event(program, site, __builtin_return_address(0));
  if (is_plain_scalar(event))
    return memory_at(std::exchange(program->access, {}).base);
  check_access(event);
  const Plan &plan = program->plan;
  if (program->access.unwritten)
    std::memset(program->access.unwritten, 0, event.site.lanes());
  const bool steady = !may_be_unwritten(*program) && !program->launch->tensor(plan.origin).may_change();
  const u8 *loaded = steady && !event.site.accessor ? plan.in_place(event.site) : nullptr;
  if (!loaded) {
    loaded = tile;
    fill_inactive_lanes(event, tile);
    if (event.site.atomic()) {
      run_atomic(event, nullptr, nullptr, tile);
    } else {
      copy_to_tile(event, tile);
      if (program->launch->tracks_races)
        program->footprint.add(event, nullptr);
    }
    if (may_be_unwritten(*program))
      mark_unwritten(event, tile);
  }
  program->access = {};
  if (event.site.observes)
    program->give_way();
  return loaded;
}

// Returns where the kernel is to put the values: `tile`, or straight into the tensor.
TRITON_SAN_EXPORT u8 *triton_san_begin_store(Program *program, i64 site, u8 *tile) {
  const Event event(program, site, __builtin_return_address(0));
  check_access(event);
  program->access = {};
  u8 *target = program->launch->tracks_races || event.site.accessor ? nullptr : program->plan.in_place(event.site);
  return target ? target : tile;
}

TRITON_SAN_EXPORT void triton_san_end_store(Program *program, i64 site, const u8 *values) {
  const Event event(program, site, __builtin_return_address(0));
  if (values != program->plan.in_place(event.site))
    copy_from_tile(event, values);
  if (program->launch->tracks_races)
    program->footprint.add(event, values);
}

// Stores a tile that is already in memory.
TRITON_SAN_EXPORT void triton_san_store(Program *program, i64 site, const u8 *values) {
  const Event event(program, site, __builtin_return_address(0));
  check_access(event);
  program->access = {};
  copy_from_tile(event, values);
  if (program->launch->tracks_races)
    program->footprint.add(event, values);
}

// `expected` is for compare-and-swap. `old` is null if the kernel has no use for it.
TRITON_SAN_EXPORT void triton_san_atomic(Program *program, i64 site, const u8 *values, const u8 *expected, u8 *old) {
  const Event event(program, site, __builtin_return_address(0));
  check_access(event);
  program->access = {};
  if (old && program->plan.active_lanes != event.site.lanes())
    fill_tile(old, event.site.lanes(), event.site.size, 0);
  run_atomic(event, values, expected, old);
  if (event.site.observes || event.site.orders_lanes)
    program->give_way();
}

} // namespace triton_san
