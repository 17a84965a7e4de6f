// One launch of a kernel. The process has at most one at a time.
#pragma once

#include "core/faults.h"
#include "footprint/ordering.h"
#include "memory/heap.h"
#include "memory/tensor.h"

#include <array>
#include <vector>

namespace triton_san {

struct Launch {
  void prepare(const LaunchHeader &header, const Options &options);
  void prepare_repeat();
  // Whether the footprints have the stored values. If not, the launch will be repeated with them.
  bool ask_for_values();
  // The program that takes the given turn.
  i64 program_at(i64 turn) const;

  const Tensor &tensor(i64 origin) const { return origin == kUnknownOrigin ? tensors.back() : tensors[origin]; }
  bool has_checks_of(Tool tool) const { return kernel->tool & tool; }
  // Whether TSan sees each element move, as under --instrument-all.
  bool is_watched_live() const { return instrumented && kernel->tool == Tool::Tsan; }

  const Kernel *kernel = nullptr;
  Options options{};
  std::array<i64, 3> grid{};
  i64 programs = 0;            // that are to run
  const i64 *chosen = nullptr; // their numbers, unless they are all
  std::vector<i64> arguments;
  std::vector<Tensor> tensors; // the last stands for pointers of unknown origin

  // Programs can learn what others have done. They then take turns on one thread, so that waits end
  // and the findings are the same on every run.
  bool cooperative = false;
  // Then only what they can learn from is done in turn, and the work between runs on all cores; see scheduler.cpp.
  bool runs_ahead = false;
  bool keeps_footprints = false; // some tensor is tracked
  // Footprints keep what each store wrote, to tell the kinds of race apart. That copy is up to half of a launch's time
  // and matters only where stores overlap. So a launch that can be repeated runs without it, and if a check then asks
  // for the values, once more with it.
  bool keeps_values = true;
  bool is_repeat = false; // it shows nothing again, and reports only what needed the values
  bool instrumented = false;
  i64 threads = 1;

  alignas(64) std::atomic<i64> next_turn{0};
  alignas(64) std::atomic<bool> cancelled{false};
  std::atomic<bool> has_stopped_program{false};
  std::atomic<bool> wants_values{false};
  std::atomic<i64> pauses{0};
  alignas(64) SpinLock atomics;

  Faults faults;
  Ordering ordering;
  Mappings mappings;

private:
  bool can_be_repeated() const;
};

} // namespace triton_san
