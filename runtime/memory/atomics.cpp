#include "memory/atomics.h"

#include "core/events.h"
#include "math/formats.h"
#include "memory/copy.h"

#include <algorithm>

namespace triton_san {
namespace {

// Counters up to this size get a copy for each thread, instead of cache lines that bounce. That serves
// kernels that count into a small table: histograms, bincounts, tokens for each expert.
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

template <class Word> void update_each_lane(const Event &event, const u8 *values, const u8 *expected, u8 *old) {
  Worker &worker = event.worker;
  Launch &launch = *worker.launch;
  const SiteTraits &site = event.site;
  const bool orders = launch.keeps_footprints && launch.cooperative;
  worker.plan.for_each_lane([&](i64 lane, u64 address) {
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
      launch.ordering.add_lane(worker.footprint.thread, site, address, before, after, writes);
  });
}

// The common case: an add whose result and order nothing needs. `shift` moves it to a private copy.
template <class Number> void accumulate(const Plan &plan, const u8 *values, u64 shift) {
  plan.for_each_lane([=](i64 lane, u64 address) {
    u8 *target = memory_at(address + shift);
    write_as<Number>(target, read_as<Number>(target) + read_as<Number>(values + lane * sizeof(Number)));
  });
}

bool has_private_counts(const Worker &worker) {
  const Tensor &tensor = worker.launch->tensor(worker.plan.origin);
  return !worker.plan.origins && tensor.bounded && (tensor.uses == Counts32 || tensor.uses == Counts64) &&
         !tensor.watched && !worker.launch->instrumented &&
         tensor.storage.end - tensor.storage.begin <= kLargestPrivateCounters && tensor.storage.begin % 8 == 0;
}

u64 shift_to_private_counts(Worker &worker) {
  if (!worker.is_helper)
    return 0;
  const Block &storage = worker.launch->tensor(worker.plan.origin).storage;
  worker.counts.resize(worker.launch->tensors.size());
  std::vector<u8> &counts = worker.counts[worker.plan.origin];
  counts.resize(storage.end - storage.begin);
  return reinterpret_cast<u64>(counts.data()) - storage.begin;
}

void update(const Event &event, const u8 *values, const u8 *expected, u8 *old) {
  Worker &worker = event.worker;
  Launch &launch = *worker.launch;
  const SiteTraits &site = event.site;
  const bool is_private = has_private_counts(worker);
  std::unique_lock<SpinLock> guard(launch.atomics, std::defer_lock);
  if (launch.threads > 1 && !is_private)
    guard.lock();
  checks_of(worker).each([&](auto &check) { check.on_atomic(event, values); });
  const bool plain = !old && !site.accessor && !(launch.keeps_footprints && launch.cooperative);
  const u64 shift = is_private ? shift_to_private_counts(worker) : 0;
  with_word(site.size, [&](auto word) {
    if (plain && site.operation == Operation::Add)
      accumulate<decltype(word)>(worker.plan, values, shift);
    else if (plain && site.operation == Operation::AddFloat)
      accumulate<std::conditional_t<sizeof word == 4, float, double>>(worker.plan, values, 0);
    else
      update_each_lane<decltype(word)>(event, values, expected, old);
  });
}

} // namespace

void run_atomic(const Event &event, const u8 *values, const u8 *expected, u8 *old) {
  Worker &worker = event.worker;
  Launch &launch = *worker.launch;
  if (launch.keeps_footprints) {
    // On a tile, each thread's atomic orders only that thread's own accesses.
    const bool is_barrier = event.site.orders_lanes && event.site.lanes == 1;
    if (is_barrier)
      worker.barrier();
    worker.footprint.add(event, nullptr);
    if (is_barrier)
      worker.barrier();
    if (launch.cooperative && !worker.plan.empty())
      launch.ordering.begin_atomic(worker.footprint.thread, worker.program, event.number, event.site);
  }
  if (!worker.plan.empty())
    update(event, values, expected, old);
}

void merge_counts(Worker &worker) {
  for (std::size_t origin = 0; origin < worker.counts.size(); ++origin) {
    const std::vector<u8> &counts = worker.counts[origin];
    const Tensor &tensor = worker.launch->tensors[origin];
    with_word(tensor.uses == Counts32 ? 4 : 8, [&](auto word) {
      using Word = decltype(word);
      for (std::size_t offset = 0; offset + sizeof word <= counts.size(); offset += sizeof word)
        if (const Word share = read_as<Word>(&counts[offset]))
          write_as<Word>(memory_at(tensor.storage.begin + offset),
                         read_as<Word>(memory_at(tensor.storage.begin + offset)) + share);
    });
  }
  worker.counts.clear();
}

} // namespace triton_san
