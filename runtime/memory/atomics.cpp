#include "memory/atomics.h"

#include "math/formats.h"
#include "memory/copy.h"

#include <algorithm>

namespace triton_san {
namespace {

// Counters up to this size get a copy for each thread, instead of cache lines that bounce.
constexpr u64 kLargestPrivateCounters = 256 << 10;

template <class Word> Word add_floats(Operation operation, Word a, Word b) {
  if constexpr (sizeof(Word) == 2) {
    const FloatFormat &format = operation == Operation::AddHalf ? kHalf : kBrainFloat;
    return encode(format, decode(format, a) + decode(format, b));
  } else if constexpr (sizeof(Word) >= 4) {
    using Float = std::conditional_t<sizeof(Word) == 4, float, double>;
    const Float sum = read_as<Float>(&a) + read_as<Float>(&b);
    return read_as<Word>(&sum);
  }
  return a;
}

template <class Word> Word apply(Operation operation, Word old, Word value) {
  using Signed = std::make_signed_t<Word>;
  switch (operation) {
  case Operation::And:
    return old & value;
  case Operation::Or:
    return old | value;
  case Operation::Xor:
    return old ^ value;
  case Operation::Add:
    return old + value;
  case Operation::AddHalf:
  case Operation::AddBrainFloat:
  case Operation::AddFloat:
    return add_floats(operation, old, value);
  case Operation::Max:
    return std::max<Signed>(old, value);
  case Operation::Min:
    return std::min<Signed>(old, value);
  case Operation::UnsignedMax:
    return std::max(old, value);
  case Operation::UnsignedMin:
    return std::min(old, value);
  default:
    return value;
  }
}

// An update of memory that nothing wrote stores a value built on it. It starts from zero, as on a GPU.
void clear_unwritten(const Event &event) {
  const Program &program = event.program;
  const Plan &plan = program.plan;
  const Operation operation = event.site.operation;
  if (operation == Operation::AtomicLoad || operation == Operation::AtomicStore ||
      !(plan.origins || program.launch->tensor(plan.origin).unwritten_window))
    return;
  std::vector<std::pair<i64, u64>> unwritten;
  plan.for_each_lane([&](i64 lane, u64 address) {
    const Tensor &tensor = program.launch->tensor(plan.origin_of(lane));
    if (tensor.unwritten_window && tensor.is_unwritten(address, event.site.size))
      unwritten.emplace_back(lane, address);
  });
  for (auto [lane, address] : unwritten)
    std::memset(memory_at(address), 0, event.site.size);
  if (unwritten.empty() || operation == Operation::Exchange)
    return;
  std::sort(unwritten.begin(), unwritten.end());
  program.report({"unwritten-update", event.number, plan.origin_of(unwritten[0].first)}, [&](Details &details) {
    details.add("address", unwritten[0].second).add_lanes("lanes", event.site.lanes(), [&](i64 lane) {
      const auto found = std::lower_bound(unwritten.begin(), unwritten.end(), std::pair<i64, u64>{lane, 0});
      return found != unwritten.end() && found->first == lane;
    });
  });
}

template <class Word> void update_each_lane(const Event &event, const u8 *values, const u8 *expected, u8 *old) {
  Program &program = event.program;
  Launch &launch = *program.launch;
  const Site &site = event.site;
  const bool orders = launch.tracks_races && launch.cooperative;
  program.plan.for_each_lane([&](i64 lane, u64 address) {
    const i64 offset = lane * sizeof(Word);
    Word before = read_as<Word>(memory_at(address));
    const bool writes = values && (!expected || before == read_as<Word>(expected + offset));
    Word after = writes ? apply(site.operation, before, read_as<Word>(values + offset)) : before;
    if (site.accessor)
      call_accessor(event, address, &after, writes);
    else if (writes)
      write_as(memory_at(address), after);
    if (old)
      write_as(old + offset, before);
    if (orders)
      launch.ordering.add_lane(program.footprint.thread, site, address, before, after, writes);
  });
}

// The common case: an add whose result and order nothing needs. `shift` moves it to a private copy.
template <class Number> void accumulate(const Plan &plan, const u8 *values, u64 shift) {
  plan.for_each_lane([=](i64 lane, u64 address) {
    u8 *target = memory_at(address + shift);
    write_as<Number>(target, read_as<Number>(target) + read_as<Number>(values + lane * sizeof(Number)));
  });
}

bool has_private_counts(const Program &program) {
  const Tensor &tensor = program.launch->tensor(program.plan.origin);
  return !program.plan.origins && tensor.bounded && (tensor.uses == Counts32 || tensor.uses == Counts64) &&
         !tensor.unwritten_window && !program.launch->instrumented &&
         tensor.storage.end - tensor.storage.begin <= kLargestPrivateCounters && tensor.storage.begin % 8 == 0;
}

u64 shift_to_private_counts(Program &program) {
  if (!program.is_helper)
    return 0;
  const Block &storage = program.launch->tensor(program.plan.origin).storage;
  program.counts.resize(program.launch->tensors.size());
  std::vector<u8> &counts = program.counts[program.plan.origin];
  counts.resize(storage.end - storage.begin);
  return reinterpret_cast<u64>(counts.data()) - storage.begin;
}

void update(const Event &event, const u8 *values, const u8 *expected, u8 *old) {
  Program &program = event.program;
  Launch &launch = *program.launch;
  const Site &site = event.site;
  const bool is_private = has_private_counts(program);
  std::unique_lock<SpinLock> guard(launch.atomics, std::defer_lock);
  if (launch.threads > 1 && !is_private)
    guard.lock();
  clear_unwritten(event);
  const bool plain = !old && !site.accessor && !(launch.tracks_races && launch.cooperative);
  const u64 shift = is_private ? shift_to_private_counts(program) : 0;
  with_word(site.size, [&](auto word) {
    if (plain && site.operation == Operation::Add)
      accumulate<decltype(word)>(program.plan, values, shift);
    else if (plain && site.operation == Operation::AddFloat)
      accumulate<std::conditional_t<sizeof word == 4, float, double>>(program.plan, values, 0);
    else
      update_each_lane<decltype(word)>(event, values, expected, old);
  });
}

} // namespace

void run_atomic(const Event &event, const u8 *values, const u8 *expected, u8 *old) {
  Program &program = event.program;
  Launch &launch = *program.launch;
  if (launch.tracks_races) {
    if (event.site.orders_lanes)
      program.footprint.barrier(program);
    program.footprint.add(event, nullptr);
    if (event.site.orders_lanes)
      program.footprint.barrier(program);
    if (launch.cooperative && !program.plan.empty())
      launch.ordering.begin_atomic(program.footprint.thread, program.index, event.number, event.site);
  }
  if (!program.plan.empty())
    update(event, values, expected, old);
}

void merge_counts(Program &program) {
  for (std::size_t origin = 0; origin < program.counts.size(); ++origin) {
    const std::vector<u8> &counts = program.counts[origin];
    const Tensor &tensor = program.launch->tensors[origin];
    with_word(tensor.uses == Counts32 ? 4 : 8, [&](auto word) {
      using Word = decltype(word);
      for (std::size_t offset = 0; offset + sizeof word <= counts.size(); offset += sizeof word)
        if (const Word share = read_as<Word>(&counts[offset]))
          write_as<Word>(memory_at(tensor.storage.begin + offset),
                         read_as<Word>(memory_at(tensor.storage.begin + offset)) + share);
    });
  }
  program.counts.clear();
}

} // namespace triton_san
