#include "core/worker.h"

#include "core/events.h"
#include "core/scheduler.h"
#include "footprint/replay.h"

#include <algorithm>

namespace triton_san {
namespace {

constexpr i64 kPollsBetweenCheckIns = 64;
constexpr i64 kTurnsTakenPerThread = 32; // how often a thread comes back for more

} // namespace

void Worker::run_turns() {
  const std::size_t bytes = launch->kernel->arena_bytes + 1;
  if (arena.size() < bytes)
    arena = Pages(bytes);
  const i64 share = launch->programs / (launch->threads * kTurnsTakenPerThread);
  const i64 batch = launch->cooperative ? 1 : std::max<i64>(share, 1);
  while (!retiring) {
    const i64 first = launch->next_turn.fetch_add(batch, std::memory_order_relaxed);
    const i64 end = std::min(first + batch, launch->programs);
    if (first >= end)
      return;
    for (i64 turn = first; turn < end; ++turn) {
      if (launch->cancelled.load(std::memory_order_relaxed))
        return;
      program = launch->program_at(turn);
      idle_iterations = 0;
      if (launch->keeps_footprints)
        footprint.begin_program();
      loop.store(kNoLoop, std::memory_order_relaxed);
      loop_noted_at_ = -1;
      go_ahead();
      run_one();
      loop.store(kNoProgram, std::memory_order_relaxed);
      barrier();
      partitions.end_program();
      footprint.end_program();
      tracer.clear();
    }
    if (launch->cooperative) {
      await_turn();
      retiring = has_too_many_residents();
    }
  }
}

__attribute__((noinline)) void Worker::run_one() {
  const auto [x, y, z] = launch->grid;
  const std::int32_t position[] = {std::int32_t(program % x),
                                   std::int32_t(program / x % y),
                                   std::int32_t(program / x / y),
                                   std::int32_t(x),
                                   std::int32_t(y),
                                   std::int32_t(z),
                                   0};
  if (launch->is_watched_live())
    sanitizer_fiber = live_fiber_for(program);
  if (__builtin_setjmp(resume_point))
    return;
  poll();
  launch->kernel->entry(this, launch->arguments.data(), arena.data(), position);
}

__attribute__((noinline)) void Worker::stop() {
  access = {};
  __builtin_longjmp(resume_point, 1);
}

void Worker::check_in() {
  polls_left = kPollsBetweenCheckIns;
  if (!is_helper)
    pause_if_due();
  if (launch->cancelled.load(std::memory_order_relaxed))
    stop();
}

void Worker::give_way() {
  // One that is known to wait finishes its iteration first, to learn whether anything changed.
  if (launch->cooperative && !idle_iterations)
    fiber.yield();
}

void Worker::iterate(bool idle) {
  if (partitions.is_forked() && partitions.give_way(idle))
    idle = false;
  await_turn();
  idle_iterations = idle ? idle_iterations + 1 : 0;
  if (launch->cooperative)
    return fiber.yield();
  // Nothing in this launch writes what the loop reads.
  if (idle_iterations > kIdleIterationsBeforeStall) {
    AllChecks::on_stall(*launch, {this});
    launch->cancelled = true;
    stop();
  }
  poll();
}

void Worker::barrier() {
  if (!launch->keeps_footprints)
    return;
  checks_of(*this).each([&](auto &check) { check.on_barrier(*this); });
  footprint.begin_interval();
}

TRITON_SAN_EXPORT void triton_san_poll(Worker *worker, i64 site, i64 depth) {
  worker->come_round(site, depth);
  worker->poll();
}

TRITON_SAN_EXPORT void triton_san_iterate(Worker *worker, i64 site, i64 depth, i64 idle) {
  worker->come_round(site, depth);
  worker->iterate(idle);
}

TRITON_SAN_EXPORT void triton_san_stop_waiting(Worker *worker) {
  worker->idle_iterations = 0;
  worker->go_ahead();
}

TRITON_SAN_EXPORT void triton_san_barrier(Worker *worker) { worker->barrier(); }

TRITON_SAN_EXPORT u64 triton_san_digest(u64 digest, const u8 *bytes, i64 size) {
  for (i64 i = 0; i < size; ++i)
    digest = mix(digest, bytes[i]);
  return digest;
}

TRITON_SAN_EXPORT i64 triton_san_clock() { return nanoseconds(); }

} // namespace triton_san
