#include "core/launch.h"

#include "core/events.h"
#include "core/tape.h"

#include <algorithm>

namespace triton_san {
namespace {

// Below this many lanes in all, waking a thread costs more than it saves.
constexpr double kSmallLaunch = 1 << 16;
// Kernels that wait may rely on earlier programs having started, as they do on a GPU.
constexpr i64 kCooperativeShuffleWindow = 1024;

// A seeded permutation of 0..count-1: a bijection on the next power of two, walked until it lands inside.
i64 shuffle(i64 index, i64 count, u64 seed) {
  const int bits = 64 - __builtin_clzll(count);
  u64 value = index;
  do {
    for (u64 round = 0; round < 3; ++round) {
      const u64 key = mix(mix(seed, round), 1);
      value = zero_extend(value * (key | 1) + (key >> 20), bits);
      value ^= value >> (bits / 2 + 1);
    }
  } while (value >= static_cast<u64>(count));
  return value;
}

} // namespace

void Launch::prepare(const LaunchHeader &header, const Options &given) {
  options = given;
  if (tape_needs_one_thread())
    options.threads = 1;
  kernel = header.kernel;
  grid = {header.x, header.y, header.z};
  const i64 *words = reinterpret_cast<const i64 *>(&header + 1);
  chosen = header.chosen;
  programs = chosen ? header.chosen_count : grid[0] * grid[1] * grid[2];
  arguments.assign(words, words + kernel->argument_count);
  words += kernel->argument_count;

  tensors.resize(kernel->tensor_count + 1);
  for (i64 i = 0; i < kernel->tensor_count; ++i)
    words = tensors[i].read(words);
  tensors.back() = {};

  cooperative = kernel->observes;
  keeps_footprints = false;
  for (Tensor &tensor : tensors) {
    // Arguments that share bytes are one memory, and a pointer of unknown origin may be any of them.
    tensor.uses = 0;
    for (std::size_t other = 0; other < tensors.size(); ++other)
      if (tensor.may_overlap(tensors[other]))
        tensor.uses |= kernel->uses[other];
    AllChecks::on_tensor(*this, tensor);
    keeps_footprints |= tensor.tracked;
    cooperative |= (tensor.uses & Waits) && tensor.may_change();
  }

  instrumented = kernel->instrumented;
  runs_ahead = cooperative && !keeps_footprints && !has_checks_of(Tool::Tsan);
  const bool alone = cooperative || static_cast<double>(programs) * kernel->cost < kSmallLaunch || is_watched_live();
  threads = alone ? 1 : std::min(options.threads, programs);
  next_turn = 0;
  cancelled = false;
  has_stopped_program = false;
  keeps_values = !can_be_repeated();
  is_repeat = wants_values = false;
}

// A second run stores the same if the launch never reads what it writes, and changes nothing by atomics.
bool Launch::can_be_repeated() const {
  for (std::size_t i = 0; i < tensors.size(); ++i)
    if ((kernel->uses[i] & ~Reads) && tensors[i].uses != Writes)
      return false;
  return !cooperative && !instrumented && !tape_is_open();
}

void Launch::prepare_repeat() {
  for (Tensor &tensor : tensors)
    AllChecks::on_tensor(*this, tensor); // they forget the first run
  is_repeat = keeps_values = true;
  next_turn = 0;
  cancelled = false;
}

bool Launch::ask_for_values() {
  if (!keeps_values)
    wants_values.store(true, std::memory_order_relaxed);
  return keeps_values;
}

i64 Launch::program_at(i64 turn) const {
  if (chosen)
    return chosen[turn];
  if (!options.shuffles)
    return turn;
  const i64 room = kernel->residents ? (kernel->residents + 1) / 2 : kCooperativeShuffleWindow;
  const i64 window = cooperative ? std::min(room, kCooperativeShuffleWindow) : programs;
  const i64 start = turn - turn % window;
  return start + shuffle(turn - start, std::min(window, programs - start), options.seed + start);
}

} // namespace triton_san
