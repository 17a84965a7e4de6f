// One launch of a kernel. The process has at most one at a time.
#pragma once

#include "core/faults.h"
#include "memory/heap.h"
#include "memory/tensor.h"
#include "races/ordering.h"

#include <array>
#include <vector>

namespace triton_san {

struct Launch {
  // Reads the words that python/triton_san/backend/arguments.py packs.
  void prepare(const i64 *words, const Options &options);
  // The program that takes the given turn.
  i64 program_at(i64 turn) const;

  const Tensor &tensor(i64 origin) const { return origin == kUnknownOrigin ? tensors.back() : tensors[origin]; }
  bool checks_addresses() const { return kernel->checks == Checks::Address; }
  bool checks_races() const { return kernel->checks == Checks::Thread; }

  const Kernel *kernel = nullptr;
  Options options{};
  std::array<i64, 3> grid{};
  i64 programs = 0;
  std::vector<i64> arguments;
  std::vector<Tensor> tensors; // the last stands for pointers of unknown origin

  // Programs can learn what others have done. They then take turns on one thread, so that waits end
  // and the findings are the same on every run.
  bool cooperative = false;
  bool tracks_races = false;
  bool instrumented = false;
  i64 threads = 1;

  alignas(64) std::atomic<i64> next_turn{0};
  alignas(64) std::atomic<bool> cancelled{false};
  std::atomic<bool> has_stopped_program{false};
  alignas(64) SpinLock atomics;

  Faults faults;
  Ordering ordering;
  Mappings mappings;
};

} // namespace triton_san
