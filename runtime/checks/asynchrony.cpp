// Proves that a program touched no shared memory while an asynchronous operation on it could still be running.
//
// Each operation is taken to finish as late as it can: when the program waits for it. One program issues them all, so
// a wait that the operations so far cannot end will never end. The books are in scratch memory that the kernel zeroes.
#include "core/worker.h"

#include <algorithm>

namespace triton_san {
namespace {

constexpr i64 kMostPending = 192, kMostBarriers = 96;

bool writes(Async event) { return event == Async::Write || event == Async::Copy || event == Async::LoadTensor; }

struct Pending {
  Async event;
  i64 site;
  u64 address, varying; // it touches the bytes whose addresses differ from this one in the varying bits alone
  i64 group;            // of its sort
  u64 barrier;          // and the phase of that barrier that tells of its end, or -1
  i64 phase;
};

struct Barrier {
  u64 address;
  i64 count;           // of arrivals in each phase
  i64 arrivals, bytes; // that this phase still lacks
  i64 completed;       // phases, if every operation were over
  i64 observed;        // phases that are surely complete

  void arrive(i64 more_arrivals, i64 more_bytes) {
    arrivals -= more_arrivals;
    bytes -= more_bytes;
    if (count && !arrivals && !bytes) {
      ++completed;
      arrivals = count;
    }
  }
};

class Books {
public:
  void touch(Worker &worker, i64 site, Async event, u64 address, u64 varying, u64 barrier) {
    for (const Pending &other : pending())
      if (!((address ^ other.address) & ~(varying | other.varying)) && (writes(event) || writes(other.event)))
        worker.report({"async-race", site, kUnknownOrigin, other.site}, [](Details &) {});
    if (event == Async::Read || event == Async::Write)
      return;
    // A repeat ends no sooner than the operation that it repeats, and so stands for both.
    finish([&](const Pending &other) { return other.site == site && other.address == address && !writes(event); });
    if (pending_count_ == kMostPending)
      std::copy(pending_ + 1, pending_ + pending_count_--, pending_);
    const i64 phase = event == Async::LoadTensor ? barrier_at(barrier).completed : -1;
    pending_[pending_count_++] = {event, site, address, varying, groups(event), barrier, phase};
    groups(event) += event == Async::StoreTensor;
  }

  void commit(Async sort) { ++groups(sort); }

  void wait_for_groups(Async sort, i64 left) {
    finish([&](const Pending &one) { return one.event == sort && one.group < groups(sort) - left; });
  }

  void arrive_after_copies(Barrier &barrier, i64 arrivals) {
    for (Pending &one : pending())
      if (one.event == Async::Copy && one.phase < 0) {
        one.barrier = barrier.address;
        one.phase = barrier.completed;
      }
    barrier.arrive(arrivals, 0);
  }

  // False if it never ends.
  bool wait(Barrier &barrier, i64 parity) {
    auto holds_up = [&](const Pending &one) { return one.barrier == barrier.address && one.phase == barrier.observed; };
    while (barrier.observed < barrier.completed && std::none_of(pending().begin(), pending().end(), holds_up))
      ++barrier.observed;
    if (barrier.count && (barrier.observed ^ parity) & 1)
      return true;
    if (barrier.observed == barrier.completed)
      return false;
    finish(holds_up);
    ++barrier.observed;
    return true;
  }

  // The table forgets the barrier that it has known longest, once it is full.
  Barrier &barrier_at(u64 address) {
    Barrier *end = barriers_ + std::min(barrier_count_, kMostBarriers);
    Barrier *found = std::find_if(barriers_, end, [&](const Barrier &one) { return one.address == address; });
    return found != end ? *found : barriers_[barrier_count_++ % kMostBarriers] = {address, 0, 0, 0, 0, 0};
  }

private:
  struct Span {
    Pending *first, *last;
    Pending *begin() const { return first; }
    Pending *end() const { return last; }
  };
  Span pending() { return {pending_, pending_ + pending_count_}; }

  template <class Chosen> void finish(Chosen chosen) {
    pending_count_ = std::remove_if(pending_, pending_ + pending_count_, chosen) - pending_;
  }

  i64 &groups(Async sort) { return groups_[i64(sort) - i64(Async::Copy)]; }

  i64 groups_[4], pending_count_, barrier_count_;
  Pending pending_[kMostPending];
  Barrier barriers_[kMostBarriers];
};

static_assert(sizeof(Books) <= kAsyncWords * sizeof(i64));

void report_stall(Worker &worker, i64 site, const Barrier &barrier) {
  worker.report({"mbarrier-stall", site}, [&](Details &details) {
    details.add("count", barrier.count).add("arrivals", barrier.arrivals);
    details.add("bytes", barrier.bytes).add("phase", barrier.completed);
  });
  worker.launch->has_stopped_program = true;
  worker.stop();
}

} // namespace

// abi.py says what the operands of each event are.
TRITON_SAN_EXPORT void triton_san_async(Worker *worker, i64 site, const i64 *first, const i64 *second, const i64 *third,
                                        Books *books, const Async *event) {
  switch (*event) {
  case Async::CommitCopies:
    return books->commit(Async::Copy);
  case Async::CommitProducts:
    return books->commit(Async::Multiply);
  case Async::WaitForCopies:
    return books->wait_for_groups(Async::Copy, *first);
  case Async::WaitForStores:
    return books->wait_for_groups(Async::StoreTensor, *first);
  case Async::WaitForProducts:
    return books->wait_for_groups(Async::Multiply, *first);
  case Async::Initialize:
    books->barrier_at(*first) = {u64(*first), *second, *second, 0, 0, 0};
    return;
  case Async::Expect:
    return books->barrier_at(*first).arrive(1, -*second);
  case Async::Arrive:
    return books->barrier_at(*first).arrive(*second, 0);
  case Async::Deliver:
    return books->barrier_at(*first).arrive(0, *second);
  case Async::ArriveAfterCopies:
    return books->arrive_after_copies(books->barrier_at(*first), *second);
  case Async::Wait:
    if (Barrier &barrier = books->barrier_at(*first); !books->wait(barrier, *second))
      report_stall(*worker, site, barrier);
    return;
  default:
    books->touch(*worker, site, *event, *first, *second, *third);
  }
}

} // namespace triton_san
