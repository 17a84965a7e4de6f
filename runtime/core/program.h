// A place where programs run, one after another, and the state of the one that is running there.
#pragma once

#include "core/fiber.h"
#include "core/launch.h"
#include "memory/plan.h"
#include "memory/trace.h"
#include "races/footprint.h"

namespace triton_san {

struct Program {
  // Takes turns from the launch until none is left.
  void run_turns();
  // Abandons this program and goes on with the next.
  [[noreturn]] void stop();
  // Called between programs and on every loop's back edge, so that a launch can pause or be cancelled.
  void poll() {
    if (--polls_left < 0)
      check_in();
  }
  // Ends an iteration of a loop that reads memory to decide whether to go on. It is `idle` if nothing
  // that the decision depends on has changed since the last.
  void iterate(bool idle);
  // Lets the other programs of a cooperative launch run.
  void give_way();
  void report_deadlock(const std::vector<Program *> &waiting) const;

  template <class Describe> void report(const Place &place, Describe describe) const {
    launch->faults.record(place, index, describe);
  }

  Access access; // first, because kernels write to it through their Program pointer

  Launch *launch = nullptr;
  i64 index = 0;
  i64 polls_left = 0;
  i64 idle_iterations = 0;
  bool is_helper = false; // runs on one of the pool's threads
  bool retiring = false;  // takes no further turn
  void *resume_point[5] = {};
  Fiber fiber;
  Pages arena;

  Plan plan;
  Tracer tracer;
  Footprint footprint;
  Block heap_block;                    // the last allocation that held a pointer of unknown origin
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
};

} // namespace triton_san
