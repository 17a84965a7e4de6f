#include "core/events.h"

namespace triton_san {
namespace {

constexpr int kBufferShift = 32; // the bits of an address above these number its buffer

bool is_plain(Async event) { return event == Async::Read || event == Async::Write; }
// A partition's operations on the tensor cores run in the order of their issue.
bool on_tensor_cores(Async event) {
  return event == Async::Multiply || event == Async::Accumulate || event == Async::TensorCoreRead ||
         event == Async::TensorCoreWrite;
}
bool is_proxied(Async event) { return !is_plain(event) && event != Async::Copy; }
bool writes(Async event) {
  return event == Async::Write || event == Async::Copy || event == Async::LoadTensor || event == Async::Accumulate ||
         event == Async::TensorCoreWrite;
}

bool share_bytes(const SharedAccess &a, const SharedAccess &b) {
  return !((a.address ^ b.address) & ~(a.varying | b.varying));
}

// Whether the compiler has given two buffers the bytes of both accesses.
bool share_placement(const SharedAccess &a, const SharedAccess &b) {
  if (a.placement < 0 || b.placement < 0 || a.address >> kBufferShift == b.address >> kBufferShift)
    return false;
  const u64 first = a.placement + u32(a.address), second = b.placement + u32(b.address);
  return first <= second + b.varying && second <= first + a.varying;
}

Stamp fenced(Stamp issued, Queue queue) { return {issued.sequence + u32(queue), issued.time}; }

// Two partitions may meet in either order, which is one fault.
template <class Describe> void report_race(const Worker &worker, FaultKey key, bool is_mutual, Describe describe) {
  const FaultKey reverse{key.name, key.cause, key.other_origin, key.site, key.origin};
  if (!is_mutual || key.site == key.cause || !worker.launch->faults.has(reverse))
    worker.report(key, describe);
}

} // namespace

void Asynchrony::on_partitions_begin() {
  shared_.clear();
  global_.clear();
  followed_.clear();
}

void Asynchrony::on_shared_access(Worker &worker, const SharedAccess &access) {
  if (worker.launch->kernel->tool == Tool::None)
    return;
  // A slice of tensor memory may start at any column. Its runs of bytes are then cut into aligned ones.
  const u64 run = ~access.varying & (access.varying + 1), rows = access.varying & -run;
  for (u64 begin = access.address, end = begin + run, size; begin < end; begin += size) {
    for (size = run; begin & (size - 1) || begin + size > end;)
      size /= 2;
    check_shared(worker, {access.event, access.site, begin, rows | (size - 1), access.placement});
  }
}

void Asynchrony::check_shared(Worker &worker, const SharedAccess &access) {
  const Partition &self = worker.partitions.current();
  const SharedPast now{{self.latest, self.last(Queue::Own), self.number}, access};
  SharedPast *repeated = nullptr;
  for (SharedPast &past : shared_) {
    const SharedAccess &earlier = past.access;
    if (earlier.site == access.site && earlier.address == access.address && past.done.sequence == now.done.sequence)
      repeated = &past;
    if (!writes(access.event) && !writes(earlier.event))
      continue;
    auto report = [&](const char *name) {
      report_race(worker, {name, access.site, kUnknownOrigin, earlier.site}, past.partition != self.number,
                  [&](Details &details) { details.add("partitions", {self.number, past.partition}); });
    };
    const bool is_queued = on_tensor_cores(access.event) && past.done.sequence == now.done.sequence;
    const bool is_over = is_queued || self.clock.covers(past.done);
    if (!share_bytes(access, earlier)) {
      if (!is_over && !past.has_raced && !is_plain(earlier.event) && share_placement(access, earlier))
        report("shared-reused");
    } else if (!is_over) {
      past.has_raced = true;
      report("shared-race");
    } else if (access.placement != kNeedsNoFence && is_proxied(access.event) && is_plain(earlier.event) &&
               !self.clock.covers(fenced(past.issued, Queue::SharedFenced))) {
      report("shared-unfenced");
    }
  }
  if (repeated)
    *repeated = now;
  else
    shared_.push_back(now);
}

void Asynchrony::follow(const Launch &launch, const i64 *origins, i64 count) {
  for (const Tensor &tensor : launch.tensors)
    followed_.push_back(tensor.may_change() && std::any_of(origins, origins + count, [&](i64 origin) {
                          return tensor.may_overlap(launch.tensor(origin));
                        }));
}

void Asynchrony::compare(const Event &event, Block block, i64 origin, i64 other_site,
                         const Stretches &stretches) const {
  const Partition &self = event.worker.partitions.current();
  const SiteTraits &other = event.worker.launch->kernel->sites[other_site];
  const bool needs_fence = event.site.proxied && !other.proxied && other.writes;
  for (auto next = stretches.lower_bound(block.end); next != stretches.begin();) {
    const auto &[begin, past] = *--next;
    if (past.end <= block.begin)
      return;
    const bool is_over = self.clock.covers(past.done);
    if (is_over && (!needs_fence || self.clock.covers(fenced(past.issued, Queue::GlobalFenced))))
      continue;
    const FaultKey key{is_over ? "global-unfenced" : "global-race", event.number, origin, other_site, past.origin};
    const i64 partition = past.partition, address = std::max(begin, block.begin);
    return report_race(event.worker, key, partition != self.number, [&](Details &details) {
      details.add("partitions", {self.number, partition}).add("address", address);
    });
  }
}

void Asynchrony::check_global(const Event &event) {
  Worker &worker = event.worker;
  const Plan &plan = worker.plan;
  const SiteTraits &site = event.site;
  if (site.orders_lanes)
    worker.partitions.order_by_atomic();
  auto is_followed = [&](i64 origin) { return origin == kUnknownOrigin ? followed_.back() : followed_[origin]; };
  if (followed_.empty() || plan.empty() || (!plan.origins && !is_followed(plan.origin)))
    return;

  // Outside a fork, only an access that is pending or that needs a fence can be at fault with a later one.
  const bool is_kept = site.pending || worker.partitions.is_forked() || (site.writes && !site.proxied);
  if (!is_kept && global_.empty())
    return;
  const Partition &self = worker.partitions.current();
  const Past now{site.pending ? self.latest : self.last(Queue::Own), self.last(Queue::Own), self.number};
  std::vector<std::pair<Block, i64>> blocks;
  plan.for_each_segment([&](const Segment &segment) {
    const i64 origin = plan.origin_of(segment.lane);
    const i64 run = segment.stride == site.size ? segment.count : 1;
    for (i64 first = 0; first < segment.count && is_followed(origin); first += run) {
      const u64 begin = segment.address + first * segment.stride;
      blocks.push_back({{begin, begin + run * site.size}, origin});
    }
  });
  for (const auto &[other_site, stretches] : global_) {
    const SiteTraits &other = worker.launch->kernel->sites[other_site];
    if ((site.writes || other.writes) && !(site.atomic && other.atomic) && (other_site != event.number || site.pending))
      for (const auto &[block, origin] : blocks)
        compare(event, block, origin, other_site, stretches);
  }

  if (!is_kept)
    return;
  Stretches &own = global_[event.number];
  for (const auto &[block, origin] : blocks) {
    auto next = own.lower_bound(block.end);
    while (next != own.begin() && std::prev(next)->second.end > block.begin) {
      const auto overlapped = std::prev(next);
      if (overlapped->second.end > block.end)
        next = own.emplace_hint(next, block.end, overlapped->second);
      if (overlapped->first < block.begin)
        overlapped->second.end = block.begin;
      else
        own.erase(overlapped);
    }
    own.emplace_hint(next, block.begin, Stretch{now, block.end, origin});
  }
}

// The wait that is most likely to be the cause comes first: one whose barrier has had a part of what it needs.
void Asynchrony::on_partitions_stalled(Worker &worker, const std::vector<const Partition *> &waiting, i64 partitions) {
  auto is_untouched = [](const Partition *one) {
    return one->awaited->count && one->awaited->arrivals == one->awaited->count && !one->awaited->bytes;
  };
  std::vector<const Partition *> sorted = waiting;
  std::sort(sorted.begin(), sorted.end(), [&](auto *a, auto *b) {
    return std::pair(is_untouched(a), a->number) < std::pair(is_untouched(b), b->number);
  });
  worker.report({"mbarrier-stall", sorted[0]->site}, [&](Details &details) {
    std::vector<i64> words;
    for (const Partition *one : sorted) {
      const MBarrier &barrier = *one->awaited;
      words.insert(words.end(),
                   {one->number, one->site, barrier.count, barrier.arrivals, barrier.bytes, barrier.phase_number()});
    }
    details.add("waits", words).add("partitions", partitions);
  });
}

// `words` holds a count, and then that many origins.
TRITON_SAN_EXPORT void triton_san_follow_tensors(Worker *worker, i64, const i64 *words) {
  checks_of(*worker).get<Asynchrony>().follow(*worker->launch, words + 1, words[0]);
}

} // namespace triton_san
