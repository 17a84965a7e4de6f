// A worker runs programs one after another, on a thread or a fiber, and holds the state of the one that is running.
#pragma once

#include "core/fiber.h"
#include "core/launch.h"
#include "footprint/footprint.h"
#include "memory/plan.h"
#include "memory/trace.h"
#include "partitions/partitions.h"

namespace triton_san {

struct Worker {
  // Takes turns from the launch until none is left.
  void run_turns();
  // Abandons this program and goes on with the next.
  [[noreturn]] void stop();
  // Called between programs and on every loop's back edge, so that a launch can pause or be cancelled.
  void poll() {
    if (--polls_left < 0)
      check_in();
  }
  // Notes a loop's back edge. Of the loops that came round lately, the outermost is the one that isn't ending.
  void come_round(i64 site, i64 depth) {
    const i64 now = launch->pauses.load(std::memory_order_relaxed);
    if (depth <= loop_depth_ || now != loop_noted_at_) {
      loop.store(site, std::memory_order_relaxed);
      loop_depth_ = depth;
      loop_noted_at_ = now;
    }
  }
  // Ends an iteration of a loop that reads memory to decide whether to go on. It is `idle` if nothing
  // that the decision depends on has changed since the last.
  void iterate(bool idle);
  // Lets the other programs of a cooperative launch run.
  void give_way();
  // Comes before whatever depends on the other programs' progress, or tells them of this one's.
  void await_turn() {
    awaits_turn = is_ahead;
    if (is_ahead)
      fiber.yield();
  }
  // Comes before work that may run beside the other programs'.
  void go_ahead() {
    if (launch->runs_ahead && !is_ahead && !idle_iterations)
      fiber.yield();
  }
  // Ends a stretch of the program in which its lanes may overtake each other.
  void barrier();

  template <class Describe> void report(const FaultKey &key, Describe describe) const {
    if (!launch->is_repeat)
      launch->faults.record(key, program, describe);
  }

  Access access; // first, because kernels write to it through their Worker pointer

  Launch *launch = nullptr;
  i64 program = 0; // the number of the one that is running
  // Where it stands, for the launching thread to read: the site of a loop, kNoLoop, or kNoProgram.
  std::atomic<i64> loop{kNoProgram};
  i64 polls_left = 0;
  i64 idle_iterations = 0;
  bool is_helper = false; // runs on one of the pool's threads
  bool retiring = false;  // takes no further turn
  bool is_ahead = false;  // runs out of turn
  bool awaits_turn = false;
  void *resume_point[5] = {};
  Fiber fiber;
  Pages arena;

  Plan plan;
  Tracer tracer;
  Footprint footprint;
  Partitions partitions;
  std::vector<std::vector<u8>> counts; // for each tensor, a helper's private share of its counters
  void *sanitizer_fiber = nullptr;     // TSan's thread for this program, under --instrument-all

  // The last read that a loop's exit depended on.
  struct {
    i64 site, origin;
    u64 address, value;
  } wait{};

private:
  void check_in();
  void run_one();

  i64 loop_depth_ = 0, loop_noted_at_ = -1;
};

// One execution of a site.
struct Event {
  Worker &worker;
  i64 number;
  const SiteTraits &site;
  u64 pc; // just after the kernel's call

  Event(Worker *running, i64 site_number, void *return_address)
      : worker(*running), number(site_number), site(running->launch->kernel->sites[site_number]),
        pc(reinterpret_cast<u64>(return_address)) {}

  // The site's `Seen` flags. They are seldom written, so that threads can share them.
  u8 seen() const { return __atomic_load_n(&worker.launch->kernel->seen[number], __ATOMIC_RELAXED); }
  void note_seen(u8 flags) const {
    if (flags & ~seen())
      __atomic_fetch_or(&worker.launch->kernel->seen[number], flags, __ATOMIC_RELAXED);
  }
};

} // namespace triton_san
