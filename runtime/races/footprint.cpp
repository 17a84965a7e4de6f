#include "races/footprint.h"

#include "memory/check.h"

#include <sys/mman.h>

namespace triton_san {
namespace {

constexpr std::size_t kChunkBytes = 4 << 20;
constexpr std::size_t kFirstChunkBytes = 64 << 10; // a launch may have thousands of waiting programs
constexpr std::size_t kFewestSlots = 64;
constexpr std::size_t kEntriesKept = 1 << 16;

// Fresh pages cost more than filling them does, so some are kept from launch to launch.
class SpareChunks {
public:
  Pages take() {
    std::lock_guard<SpinLock> guard(lock_);
    if (chunks_.empty()) {
      Pages chunk(kChunkBytes);
      madvise(chunk.data(), chunk.size(), MADV_HUGEPAGE);
      return chunk;
    }
    Pages chunk = std::move(chunks_.back());
    chunks_.pop_back();
    return chunk;
  }
  void give(Pages chunk) {
    if (chunk.size() != kChunkBytes)
      return;
    // The kernel takes these back when it needs memory. Until then a like launch needn't wait for new ones.
    if (chunks_.size() >= kKept)
      madvise(chunk.data(), chunk.size(), MADV_FREE);
    chunks_.push_back(std::move(chunk));
  }
  void drop_surplus() { chunks_.resize(std::min(chunks_.size(), kKept)); }

private:
  static constexpr std::size_t kKept = 10;
  SpinLock lock_;
  std::vector<Pages> chunks_;
};

SpareChunks &spare_chunks = *new SpareChunks;

auto identity_of(const Record &record) {
  return std::tie(record.address, record.site, record.count, record.stride, record.lane, record.lane_step,
                  record.moment.node);
}

bool same_lanes(const Record &a, const Record &b) {
  return a.address == b.address && a.stride == b.stride && a.size == b.size && a.lane == b.lane &&
         (a.lane_step == b.lane_step || a.count == 1 || b.count == 1);
}

template <class Vector> void clear_and_trim(Vector &vector) {
  if (vector.capacity() > kEntriesKept)
    vector = Vector();
  vector.clear();
}

// Looks for two accesses to begin..end-1 from different lanes, one of which writes.
void check_lanes(const Program &program, u64 begin, u64 end, Records &covering) {
  auto differing_byte = [&](const Record &a, const Record &b) {
    return a.lane_at(begin) != b.lane_at(begin) ? begin : a.lane_at(end - 1) != b.lane_at(end - 1) ? end - 1 : end;
  };
  // For each site, two records from different lanes and two from different accesses stand for all.
  std::sort(covering.begin(), covering.end(), [](auto *a, auto *b) {
    return std::tie(a->site, a->sequence, a->lane) < std::tie(b->site, b->sequence, b->lane);
  });
  Records samples;
  for (auto first = covering.begin(), last = first; first != covering.end(); first = last) {
    last = std::find_if(first, covering.end(), [&](auto *record) { return record->site != (*first)->site; });
    samples.push_back(*first);
    for (auto found : {std::find_if(first, last, [&](auto *record) { return differing_byte(**first, *record) != end; }),
                       std::find_if(first, last, [&](auto *record) { return record->sequence != (*first)->sequence; })})
      if (found != last)
        samples.push_back(*found);
  }
  for (const Record *a : samples)
    for (const Record *b : samples) {
      const u64 byte = differing_byte(*a, *b);
      if (a->sequence < b->sequence && a->conflicts_with(*b) && byte != end)
        program.report({"missing-barrier", b->site, b->origin, a->site, a->origin}, [&](Details &details) {
          details.add("later", b->describe(byte)).add("earlier", a->describe(byte));
        });
    }
}

} // namespace

void Log::drop_unused() { spare_chunks.drop_surplus(); }

u8 *Log::allocate(std::size_t bytes) {
  bytes = (bytes + 7) & -8;
  if (chunks_.empty() || used_ + bytes > chunks_.back().size()) {
    const bool small = chunks_.empty() && bytes <= kFirstChunkBytes;
    chunks_.push_back(small ? Pages(kFirstChunkBytes) : bytes > kChunkBytes ? Pages(bytes) : spare_chunks.take());
    used_ = 0;
  }
  used_ += bytes;
  return chunks_.back().data() + used_ - bytes;
}

void Log::clear() {
  for (; !chunks_.empty() && chunks_.back().size() != kFirstChunkBytes; chunks_.pop_back())
    spare_chunks.give(std::move(chunks_.back()));
  used_ = 0;
}

void Footprint::begin_program() {
  thread = {};
  sequence_ = 0;
  ++generation_;
  filled_ = 0;
  if (slots_.empty())
    slots_.resize(kFewestSlots);
}

void Footprint::clear() {
  log_.clear();
  clear_and_trim(records);
  clear_and_trim(since_barrier_);
  clear_and_trim(slots_);
  clear_and_trim(stored_lanes_);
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
  const Program &program = event.program;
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
  fresh.moment = {u32(program.index), thread.node};
  fresh.time = program.launch->ordering.now();
  fresh.sequence = sequence_;
  fresh.interval = interval_ - 1;
  fresh.site = event.number;
  fresh.origin = program.plan.origin_of(segment.lane);
  fresh.size = size;
  fresh.writes = event.site.writes();
  fresh.atomic = event.site.atomic();

  const std::size_t bytes = segment.count * size;
  const u8 *written = values ? values + segment.lane * size : nullptr;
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
    record = new (log_.allocate(sizeof(Record))) Record(fresh);
    if (written && bytes > sizeof record->few_values)
      record->values = log_.allocate(bytes);
    if (written)
      std::memcpy(const_cast<u8 *>(record->data()), written, bytes);
    records.push_back(record);
  } else if (written && !record->varied) {
    record->varied = std::memcmp(record->data(), written, bytes) != 0;
  }
  if (record->interval != interval_) {
    record->interval = interval_;
    record->sequence = sequence_;
    since_barrier_.push_back(record);
  }
}

void Footprint::add(const Event &event, const u8 *values) {
  const Launch &launch = *event.program.launch;
  const Plan &plan = event.program.plan;
  if (plan.empty() || (!plan.origins && !launch.tensor(plan.origin).tracked))
    return;
  pcs.resize(std::max<std::size_t>(pcs.size(), event.number + 1));
  pcs[event.number] = event.pc;
  ++sequence_;
  if (since_barrier_.empty())
    first_sequence_since_barrier_ = sequence_;
  wrote_since_barrier_ |= event.site.writes();

  bool distinct = true; // as long as the segments only rise
  u64 reach = 0;
  plan.for_each_segment([&](const Segment &segment) {
    if (plan.origins && !launch.tensor(plan.origin_of(segment.lane)).tracked)
      return;
    const u64 last = segment.address + (segment.count - 1) * segment.stride;
    distinct = distinct && std::min(segment.address, last) >= reach && (segment.stride || segment.count == 1);
    reach = std::max(segment.address, last) + 1;
    add_segment(event, segment, values);
  });
  if (values && !distinct)
    check_lane_conflicts(event, values);
}

void Footprint::check_lane_conflicts(const Event &event, const u8 *values) {
  const Plan &plan = event.program.plan;
  const i64 size = event.site.size;
  // Rows that are merely out of order are common, and cheaper to tell apart than their lanes.
  stored_lanes_.clear();
  bool overlap = false;
  plan.for_each_segment([&](const Segment &segment) {
    const u64 last = segment.address + (segment.count - 1) * segment.stride;
    stored_lanes_.emplace_back(std::min(segment.address, last), std::max(segment.address, last));
    overlap |= segment.count > 1 && !segment.stride;
  });
  std::sort(stored_lanes_.begin(), stored_lanes_.end());
  for (std::size_t i = 1; i < stored_lanes_.size(); ++i)
    overlap |= stored_lanes_[i].first <= u64(stored_lanes_[i - 1].second);
  if (!overlap)
    return;

  stored_lanes_.clear();
  plan.for_each_lane([&](i64 lane, u64 address) { stored_lanes_.emplace_back(address, lane); });
  std::sort(stored_lanes_.begin(), stored_lanes_.end());
  const auto found = std::adjacent_find(stored_lanes_.begin(), stored_lanes_.end(), [&](auto &a, auto &b) {
    return a.first == b.first && read_word(values, a.second, size) != read_word(values, b.second, size);
  });
  if (found == stored_lanes_.end())
    return;
  const i64 first = found[0].second, second = found[1].second;
  event.program.report({"lane-conflict", event.number, plan.origin_of(first)}, [&](Details &details) {
    details.add("address", found->first).add("pair", {first, second});
    details.add("values", {i64(read_word(values, first, size)), i64(read_word(values, second, size))});
  });
}

void Footprint::barrier(const Program &program) {
  if (wrote_since_barrier_ && sequence_ != first_sequence_since_barrier_) {
    auto harmless = [](auto first, auto last) {
      auto all = [&](auto test) { return std::all_of(first, last, test); };
      return all([&](auto *record) { return same_lanes(**first, *record); }) ||
             all([&](auto *record) { return record->sequence == (*first)->sequence; }) ||
             all([](auto *record) { return !record->writes; }) || all([](auto *record) { return record->atomic; });
    };
    sweep(since_barrier_, harmless,
          [&](u64 begin, u64 end, Records &covering) { check_lanes(program, begin, end, covering); });
  }
  since_barrier_.clear();
  wrote_since_barrier_ = false;
  ++interval_;
}

} // namespace triton_san
