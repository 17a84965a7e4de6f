// The first partition is the scheduler: when it must stand, it gives each of the others a turn. If a whole round gets
// nobody further, and nobody spins on global memory, the program has stalled.
#include "partitions/partitions.h"

#include "core/events.h"

#include <utility>

namespace triton_san {
namespace {

constexpr u64 kNamedBarriers = u64(1) << 62; // apart from any address in shared memory
constexpr std::size_t kMostGroupsKept = 1024;

void run_partition(void *argument) {
  Partition &partition = *static_cast<Partition *>(argument);
  Worker &worker = *partition.worker;
  worker.launch->kernel->entry(&worker, worker.launch->arguments.data(), worker.arena.data(),
                               partition.position.data());
  worker.barrier();
}

void commit(Partition &partition, Queue queue) {
  std::deque<u32> &groups = partition.groups[u32(queue)];
  if (groups.size() == kMostGroupsKept) // no wait can leave so many pending
    groups.pop_front();
  groups.push_back(partition.last(queue).time);
}

} // namespace

void Partitions::begin_program(Worker &worker) {
  worker_ = &worker;
  for (Partition *one : used_)
    one->worker = nullptr;
  used_.clear();
  barriers_.clear();
  atomics_.clear();
  sequences_ = 0;
  current_ = &partition(0);
  current_->is_running = is_active_ = true;
  tick();
}

Partition &Partitions::partition(i64 number) {
  while (i64(all_.size()) <= number)
    all_.push_back(std::make_unique<Partition>());
  Partition &found = *all_[number];
  if (!found.worker) {
    found.worker = worker_;
    found.number = number;
    found.first_sequence = std::exchange(sequences_, sequences_ + u32(Queue::Count));
    found.clock.clear();
    found.issued = {};
    for (std::deque<u32> &groups : found.groups)
      groups.clear();
    found.latest = {};
    found.is_running = found.is_spinning = false;
    used_.push_back(&found);
  }
  return found;
}

MBarrier &Partitions::barrier_at(u64 address) {
  const auto [found, is_new] = barriers_.try_emplace(address, sequences_);
  sequences_ += is_new;
  return found->second;
}

void Partitions::tick() { current_->clock.add(current_->issue(Queue::Own)); }

void Partitions::fork(i64 number, const std::int32_t *position) {
  Partition &child = partition(number);
  std::copy(position, position + kPartitionPosition, child.position.begin());
  child.position[kPartitionPosition] = number;
  child.clock = current_->clock;
  child.clock.add(child.issue(Queue::Own));
  child.is_running = is_forked_ = true;
  child.awaited = nullptr;
  child.interval = worker_->footprint.fresh_interval();
  child.fiber.start(run_partition, &child);
  tick();
  worker_->barrier();
}

void Partitions::join(i64 site) {
  stand_until(site, nullptr, [&] {
    return std::none_of(used_.begin() + 1, used_.end(), [](Partition *one) { return one->is_running; });
  });
  for (Partition *one : used_)
    current_->clock.add(one->clock);
  is_forked_ = false;
  worker_->barrier();
}

void Partitions::run_others() {
  for (std::size_t i = 1; i < used_.size(); ++i) {
    Partition &other = *used_[i];
    if (!other.is_running)
      continue;
    current_ = &other;
    worker_->footprint.swap_interval(other.interval);
    other.fiber.resume();
    worker_->footprint.swap_interval(other.interval);
    current_ = used_[0];
    other.is_running = !other.fiber.finished();
    progress_ += !other.is_running;
  }
}

template <class Ready> void Partitions::stand_until(i64 site, const MBarrier *barrier, Ready ready) {
  Partition &self = *current_;
  self.site = site;
  self.awaited = barrier;
  while (!ready()) {
    if (self.number) {
      self.fiber.yield();
      continue;
    }
    const u64 before = progress_;
    run_others();
    if (progress_ == before && std::none_of(used_.begin(), used_.end(), [](auto *one) { return one->is_spinning; }))
      stall();
  }
  self.awaited = nullptr;
}

bool Partitions::give_way(bool is_idle) {
  Partition &self = *current_;
  const u64 before = progress_ += !is_idle;
  self.is_spinning = true;
  if (self.number)
    self.fiber.yield();
  else
    run_others();
  self.is_spinning = false;
  return progress_ != before;
}

void Partitions::stall() {
  std::vector<const Partition *> waiting;
  std::copy_if(used_.begin(), used_.end(), std::back_inserter(waiting),
               [](const Partition *one) { return one->is_running && one->awaited; });
  checks_of(*worker_).each([&](auto &check) { check.on_partitions_stalled(*worker_, waiting, used_.size()); });
  worker_->launch->has_stopped_program = true;
  worker_->stop();
}

void Partitions::signal(MBarrier &barrier, i64 arrivals, i64 bytes) {
  barrier.depend_on(current_->last(Queue::Own));
  barrier.arrive(current_->clock, arrivals, bytes);
  tick();
  u32 known_to_all = UINT32_MAX;
  for (const Partition *one : used_)
    known_to_all = one->is_running ? std::min(known_to_all, barrier.known_to(one->clock)) : known_to_all;
  barrier.forget_before(known_to_all);
}

void Partitions::order_by_atomic() {
  atomics_.add(current_->clock);
  current_->clock.add(atomics_);
  tick();
}

void Partitions::wait_for_groups(Queue queue, i64 left) {
  for (std::deque<u32> &groups = current_->groups[u32(queue)]; i64(groups.size()) > left; groups.pop_front())
    current_->clock.add(current_->stamp(queue, groups.front()));
}

void Partitions::fence(Queue fenced) {
  for (const Partition *one : used_)
    current_->clock.add(one->stamp(fenced, current_->clock[one->first_sequence]));
  tick();
}

void Partitions::meet(i64 site, i64 name, i64 threads, i64 own_threads, bool waits) {
  MBarrier &barrier = barrier_at(kNamedBarriers | name);
  if (barrier.arrivals == barrier.count) // each use says how many come
    barrier.count = barrier.arrivals = threads;
  const Stamp end = barrier.end_of_phase();
  signal(barrier, own_threads, 0);
  ++progress_;
  if (waits)
    stand_until(site, &barrier, [&] { return barrier.wait_for(current_->clock, end); });
}

void Partitions::touch(const SharedAccess &access, u64 barrier) {
  Partition &self = *current_;
  switch (access.event) {
  case Async::Copy:
    self.latest = self.issue(Queue::Copies);
    break;
  case Async::LoadTensor:
    self.latest = barrier_at(barrier).end_of_phase();
    break;
  case Async::StoreTensor:
    self.latest = self.issue(Queue::Stores);
    break;
  case Async::Multiply:
  case Async::Accumulate:
    self.latest = self.issue(Queue::Products);
    break;
  case Async::TensorCoreRead:
  case Async::TensorCoreWrite:
    self.latest = self.issue(Queue::TensorCore);
    break;
  default:
    self.latest = self.last(Queue::Own);
  }
  checks_of(*worker_).each([&](auto &check) { check.on_shared_access(*worker_, access); });
}

void Partitions::apply(i64 site, Async event, i64 first, i64 second, i64 third, i64 placement) {
  Partition &self = *current_;
  switch (event) {
  case Async::CommitCopies:
    commit(self, Queue::Copies);
    break;
  case Async::CommitStores:
    commit(self, Queue::Stores);
    break;
  case Async::CommitProducts:
    commit(self, Queue::Products);
    break;
  case Async::WaitForCopies:
    wait_for_groups(Queue::Copies, first);
    break;
  case Async::WaitForStores:
    wait_for_groups(Queue::Stores, first);
    break;
  case Async::WaitForProducts:
    wait_for_groups(Queue::Products, first);
    break;
  case Async::Initialize:
    barrier_at(first).initialize(second);
    break;
  case Async::Expect:
    signal(barrier_at(first), third, -second);
    break;
  case Async::Arrive:
    signal(barrier_at(first), second, 0);
    break;
  case Async::Deliver:
    barrier_at(first).depend_on(barrier_at(first).end_of_phase());
    signal(barrier_at(first), 0, second);
    break;
  case Async::ArriveAfterCopies:
  case Async::ArriveAfterTensorCore:
    barrier_at(first).depend_on(self.last(event == Async::ArriveAfterCopies ? Queue::Copies : Queue::TensorCore));
    signal(barrier_at(first), second, 0);
    break;
  case Async::Wait: {
    MBarrier &barrier = barrier_at(first);
    stand_until(site, &barrier, [&] { return barrier.wait(self.clock, second); });
    break;
  }
  case Async::Meet:
  case Async::Pass:
    meet(site, first, second, third, event == Async::Meet);
    break;
  case Async::FenceShared:
    fence(Queue::SharedFenced);
    break;
  case Async::FenceGlobal:
    fence(Queue::GlobalFenced);
    break;
  case Async::Join:
    join(site);
    break;
  default:
    touch({event, site, u64(first), u64(second), placement}, third);
  }
  ++progress_;
}

// `words` holds the event, and the placement of the buffer that it touches.
TRITON_SAN_EXPORT void triton_san_async(Worker *worker, i64 site, const i64 *first, const i64 *second, const i64 *third,
                                        const i64 *words) {
  if (Async(words[0]) == Async::Begin) {
    worker->partitions.begin_program(*worker);
    checks_of(*worker).each([](auto &check) { check.on_partitions_begin(); });
  } else if (worker->partitions.is_active()) {
    worker->partitions.apply(site, Async(words[0]), *first, *second, *third, words[1]);
  }
}

TRITON_SAN_EXPORT void triton_san_fork(Worker *worker, i64 number, const std::int32_t *position) {
  worker->partitions.fork(number, position);
}

} // namespace triton_san
