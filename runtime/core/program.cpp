#include "core/program.h"

#include "core/scheduler.h"
#include "races/replay.h"

#include <algorithm>

namespace triton_san {
namespace {

constexpr i64 kPollsBetweenCheckIns = 64;
constexpr i64 kTurnsTakenPerThread = 32; // how often a thread comes back for more
constexpr std::size_t kWaitersNamed = 16;

} // namespace

void Program::run_turns() {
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
      index = launch->program_at(turn);
      idle_iterations = 0;
      if (launch->tracks_races)
        footprint.begin_program();
      run_one();
      if (launch->tracks_races)
        footprint.barrier(*this);
      tracer.clear();
    }
    if (launch->cooperative)
      retiring = has_too_many_residents();
  }
}

__attribute__((noinline)) void Program::run_one() {
  const auto [x, y, z] = launch->grid;
  const std::int32_t position[] = {std::int32_t(index % x),
                                   std::int32_t(index / x % y),
                                   std::int32_t(index / x / y),
                                   std::int32_t(x),
                                   std::int32_t(y),
                                   std::int32_t(z)};
  if (launch->instrumented && launch->checks_races())
    sanitizer_fiber = live_fiber_for(index);
  if (__builtin_setjmp(resume_point))
    return;
  poll();
  launch->kernel->entry(this, launch->arguments.data(), arena.data(), position);
}

__attribute__((noinline)) void Program::stop() {
  access = {};
  __builtin_longjmp(resume_point, 1);
}

void Program::check_in() {
  polls_left = kPollsBetweenCheckIns;
  if (!is_helper)
    pause_if_due();
  if (launch->cancelled.load(std::memory_order_relaxed))
    stop();
}

void Program::give_way() {
  // One that is known to wait finishes its iteration first, to learn whether anything changed.
  if (launch->cooperative && !idle_iterations)
    fiber.yield();
}

void Program::iterate(bool idle) {
  idle_iterations = idle ? idle_iterations + 1 : 0;
  if (launch->cooperative)
    return fiber.yield();
  // Nothing in this launch writes what the loop reads.
  if (idle_iterations > kIdleIterationsBeforeDeadlock) {
    report_deadlock({this});
    launch->cancelled = true;
    stop();
  }
  poll();
}

void Program::report_deadlock(const std::vector<Program *> &waiting) const {
  report({"deadlock", wait.site, wait.origin}, [&](Details &details) {
    std::vector<i64> named;
    for (std::size_t i = 0; i < std::min(waiting.size(), kWaitersNamed); ++i)
      named.push_back(waiting[i]->index);
    details.add("address", wait.address).add("value", wait.value).add("waiting", named);
    details.add("waiting_count", waiting.size());
    details.add("unstarted", std::max<i64>(launch->programs - launch->next_turn, 0));
  });
}

TRITON_SAN_EXPORT void triton_san_poll(Program *program) { program->poll(); }

TRITON_SAN_EXPORT void triton_san_iterate(Program *program, i64 idle) { program->iterate(idle); }

TRITON_SAN_EXPORT void triton_san_stop_waiting(Program *program) { program->idle_iterations = 0; }

TRITON_SAN_EXPORT void triton_san_barrier(Program *program) {
  if (program->launch->tracks_races)
    program->footprint.barrier(*program);
}

TRITON_SAN_EXPORT u64 triton_san_digest(u64 digest, const u8 *bytes, i64 size) {
  for (i64 i = 0; i < size; ++i)
    digest = mix(digest, bytes[i]);
  return digest;
}

TRITON_SAN_EXPORT i64 triton_san_clock() { return nanoseconds(); }

} // namespace triton_san
