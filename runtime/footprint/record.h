// One stretch of memory that a program touched, and a sweep that finds where such stretches overlap.
#pragma once

#include "core/faults.h"
#include "core/sorting.h"
#include "footprint/ordering.h"

#include <algorithm>
#include <vector>

namespace triton_san {

struct Record {
  u64 address;
  u64 stride; // at least the element size
  union {
    const u8 *values; // what a plain store wrote, packed, if the launch `keeps_values`
    u8 few_values[8];
  };
  u32 count;
  u32 lane;
  std::int32_t lane_step;
  Moment moment;
  u32 time;     // Ordering::now()
  u32 sequence; // which of the program's accesses made it
  u32 interval; // the last stretch between barriers in which the program repeated it
  std::uint16_t site;
  std::int16_t origin;
  u8 size;
  bool writes : 1;
  bool atomic : 1;
  bool varied : 1; // it was repeated with other values

  u64 end() const { return address + (count - 1) * stride + size; }
  bool has_values() const { return writes && !atomic; }
  const u8 *data() const { return u64(count) * size <= sizeof few_values ? few_values : values; }
  u64 element_at(u64 byte) const { return (byte - address) / stride; }
  u64 start_of_element_at(u64 byte) const { return address + element_at(byte) * stride; }
  i64 lane_at(u64 byte) const { return lane + i64(element_at(byte)) * lane_step; }
  const u8 *value_at(u64 byte) const { return data() + element_at(byte) * size; }
  bool conflicts_with(const Record &other) const { return (writes || other.writes) && !(atomic && other.atomic); }

  Details describe(u64 byte) const;
};

// The first element in begin..end-1 to which two plain stores gave different values, or `end`.
// Elements that don't coincide count as different.
u64 find_difference(const Record &a, const Record &b, u64 begin, u64 end);

using Records = std::vector<const Record *>;

inline constexpr auto has_lower_address = [](const Record *a, const Record *b) { return a->address < b->address; };

inline void sort_by_address(Records &records) { sort_nearly_sorted(records, has_lower_address); }

// Calls visit(begin, end, covering) for each stretch that two or more of some sorted records cover without a gap.
template <class Visit> void sweep_elements(Records::iterator next, Records::iterator last, Visit visit) {
  struct Cursor {
    u64 begin, end;
    const Record *record;
    bool operator<(const Cursor &other) const { return begin > other.begin; }
  };
  auto cursor_at = [](const Record *record, u64 address) {
    return Cursor{address, record->stride == record->size ? record->end() : address + record->size, record};
  };
  std::vector<Cursor> open, later; // `later` is a heap of the next elements of strided records
  auto upcoming = [&] {
    return std::min(next != last ? (*next)->address : UINT64_MAX, later.empty() ? UINT64_MAX : later[0].begin);
  };
  Records covering;
  for (u64 position = 0; next != last || !later.empty() || !open.empty();) {
    if (open.empty())
      position = upcoming();
    for (; next != last && (*next)->address == position; ++next)
      open.push_back(cursor_at(*next, position));
    for (; !later.empty() && later[0].begin == position; later.pop_back()) {
      open.push_back(later[0]);
      std::pop_heap(later.begin(), later.end());
    }
    u64 end = upcoming();
    covering.clear();
    for (const Cursor &cursor : open) {
      end = std::min(end, cursor.end);
      covering.push_back(cursor.record);
    }
    if (covering.size() > 1)
      visit(position, end, covering);
    position = end;
    std::size_t kept = 0;
    for (const Cursor cursor : open) {
      if (cursor.end > position) {
        open[kept++] = cursor;
      } else if (cursor.end < cursor.record->end()) {
        later.push_back(cursor_at(cursor.record, cursor.begin + cursor.record->stride));
        std::push_heap(later.begin(), later.end());
      }
    }
    open.resize(kept);
  }
}

// Reorders records that share one stride by where in it they fall, so that those which interleave
// without touching stand apart. Returns the stride, or 0 if that would not help.
u64 group_by_phase(Records::iterator first, Records::iterator last);

// Splits sorted records into clusters whose spans overlap, and sweeps those that are not `harmless`.
template <class Harmless, class Visit>
void sweep_clusters(Records::iterator begin, Records::iterator end, Harmless harmless, Visit visit) {
  for (auto first = begin, last = first; first != end; first = last) {
    for (u64 reach = (*last++)->end(); last != end && (*last)->address < reach; ++last)
      reach = std::max(reach, (*last)->end());
    if (last - first < 2 || harmless(first, last))
      continue;
    const u64 stride = group_by_phase(first, last);
    if (!stride)
      sweep_elements(first, last, visit);
    for (auto from = first, to = first; stride && from != last; from = to) {
      to =
          std::find_if(from, last, [&](auto *record) { return record->address % stride != (*from)->address % stride; });
      sweep_clusters(from, to, harmless, visit);
    }
  }
}

template <class Harmless, class Visit> void sweep(Records &records, Harmless harmless, Visit visit) {
  sort_by_address(records);
  sweep_clusters(records.begin(), records.end(), harmless, visit);
}

} // namespace triton_san
