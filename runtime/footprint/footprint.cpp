// Invariant: for the running program there is one record for each distinct (site, stretch, lanes, last atomic).
// `slots_` finds it again, so a repeat only notes whether its values `varied`. `since_barrier` lists each record
// that the program has made or repeated since its last barrier, once.
//
// Example: a loop stores a row of 64 floats to one address 1,000 times, and then reaches a barrier. The first
// store makes a record with count 64 and stride 4, and copies the 256 bytes. The other 999 find that record, and
// compare their bytes with it. A store after the barrier finds it too, and lists it in `since_barrier` again.
// A store after an atomic makes a new record, because other programs may be ordered before the one and not the other.
#include "footprint/footprint.h"

#include "core/worker.h"

namespace triton_san {
namespace {

constexpr i64 kFewestLanesPacked = 4;
constexpr std::size_t kFewestSlots = 64;
constexpr std::size_t kEntriesKept = 1 << 16;

auto identity_of(const Record &record) {
  return std::tie(record.address, record.site, record.count, record.stride, record.lane, record.lane_step,
                  record.moment.node);
}

template <class Vector> void clear_and_trim(Vector &vector) {
  if (vector.capacity() > kEntriesKept)
    vector = Vector();
  vector.clear();
}

} // namespace

void Footprint::begin_program() {
  thread = {};
  sequence_ = 0;
  ++generation_;
  filled_ = 0;
  if (slots_.empty())
    slots_.resize(kFewestSlots);
}

void Footprint::end_program() {
  if (lone_.empty())
    return;
  scatters.pack(lone_, log);
  clear_and_trim(lone_);
  lone_log_.clear();
}

void Footprint::clear() {
  log.clear();
  scatters.clear();
  clear_and_trim(records);
  clear_and_trim(since_barrier);
  clear_and_trim(slots_);
  pcs.clear();
  wrote_since_barrier_ = false;
}

Record *&Footprint::slot_for(const Record &record) {
  if (2 * filled_ >= slots_.size()) {
    std::vector<Slot> old(4 * slots_.size());
    old.swap(slots_);
    filled_ = 0;
    for (const Slot &slot : old)
      if (slot.generation == generation_)
        slot_for(*slot.record) = slot.record;
  }
  const u64 hash =
      mix(mix(record.address, u64(record.site) << 32 | record.lane), u64(record.moment.node) << 32 | record.count);
  for (u64 probe = hash;; ++probe) {
    Slot &slot = slots_[probe & (slots_.size() - 1)];
    if (slot.generation != generation_) {
      slot = {nullptr, generation_};
      ++filled_;
      return slot.record;
    }
    if (identity_of(*slot.record) == identity_of(record))
      return slot.record;
  }
}

void Footprint::add_segment(const Event &event, Segment segment, const u8 *values) {
  const Worker &worker = event.worker;
  const i64 size = event.site.size;
  if (segment.count > 1 && segment.stride == 0) { // the first and last lanes stand for all
    add_segment(event, {segment.address, 1, size, segment.lane, 1}, values);
    segment = {segment.address, 1, size, segment.lane + (segment.count - 1) * segment.lane_step, 1};
  }
  if (segment.count == 1) {
    segment.stride = size;
    segment.lane_step = 1;
  } else if (segment.stride < 0) {
    const i64 last = segment.count - 1;
    segment = {segment.address + last * segment.stride, segment.count, -segment.stride,
               segment.lane + last * segment.lane_step, -segment.lane_step};
  }

  Record fresh{};
  fresh.address = segment.address;
  fresh.stride = segment.stride;
  fresh.count = segment.count;
  fresh.lane = segment.lane;
  fresh.lane_step = segment.lane_step;
  fresh.moment = {u32(worker.program), thread.node};
  fresh.time = worker.launch->ordering.now();
  fresh.sequence = sequence_;
  fresh.interval = interval_ - 1;
  fresh.site = event.number;
  fresh.origin = worker.plan.origin_of(segment.lane);
  fresh.size = size;
  fresh.writes = event.site.writes;
  fresh.atomic = event.site.atomic;

  const std::size_t bytes = segment.count * size;
  const u8 *written = values && worker.launch->keeps_values ? values + segment.lane * size : nullptr;
  if (written && segment.lane_step != 1) {
    packed_.resize(bytes);
    with_word(size, [&](auto word) {
      for (i64 i = 0; i < segment.count; ++i)
        std::memcpy(&packed_[i * sizeof word], written + i * segment.lane_step * size, sizeof word);
    });
    written = packed_.data();
  }

  Record *&record = slot_for(fresh);
  if (!record) {
    const bool is_lone = segment.count == 1 && worker.plan.active_lanes >= kFewestLanesPacked;
    record = new ((is_lone ? lone_log_ : log).allocate(sizeof(Record))) Record(fresh);
    if (written && bytes > sizeof record->few_values)
      record->values = log.allocate(bytes);
    if (written)
      std::memcpy(const_cast<u8 *>(record->data()), written, bytes);
    (is_lone ? lone_ : records).push_back(record);
  } else if (written && !record->varied) {
    record->varied = std::memcmp(record->data(), written, bytes) != 0;
  }
  if (record->interval != interval_) {
    record->interval = interval_;
    record->sequence = sequence_;
    since_barrier.push_back(record);
  }
}

bool Footprint::add(const Event &event, const u8 *values) {
  const Launch &launch = *event.worker.launch;
  const Plan &plan = event.worker.plan;
  if (plan.empty() || (!plan.origins && !launch.tensor(plan.origin).tracked))
    return false;
  pcs.resize(std::max<std::size_t>(pcs.size(), event.number + 1));
  pcs[event.number] = event.pc;
  ++sequence_;
  if (since_barrier.empty())
    first_sequence_since_barrier_ = sequence_;
  wrote_since_barrier_ |= event.site.writes;

  last_access_rose = true;
  u64 reach = 0;
  plan.for_each_segment([&](const Segment &segment) {
    if (plan.origins && !launch.tensor(plan.origin_of(segment.lane)).tracked)
      return;
    const u64 last = segment.address + (segment.count - 1) * segment.stride;
    last_access_rose &= std::min(segment.address, last) >= reach && (segment.stride || segment.count == 1);
    reach = std::max(segment.address, last) + 1;
    add_segment(event, segment, values);
  });
  return true;
}

void Footprint::begin_interval() {
  since_barrier.clear();
  wrote_since_barrier_ = false;
  interval_ = ++intervals_;
}

void Footprint::swap_interval(Interval &other) {
  since_barrier.swap(other.records);
  std::swap(wrote_since_barrier_, other.wrote);
  std::swap(interval_, other.number);
  std::swap(first_sequence_since_barrier_, other.first_sequence);
}

} // namespace triton_san
