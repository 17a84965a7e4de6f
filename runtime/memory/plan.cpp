// Invariant: the active lanes are exactly the runs of rows crossed with the runs of columns, and a lane's address is
// the base plus its row's offset plus its column's. So the lowest and highest address, and the alignment of all,
// follow from the two axes alone. An access that can't be told by axes is planned as one row of all its lanes.
//
// Example: a 4 x 8 tile of floats, with rows 400 bytes apart, the mask `row < 3`, and columns `(5 + i) % 10`.
// The rows are one run: 3 positions, stride 400. The columns' offsets are 20 24 28 32 36 0 4 8, which is two runs
// of stride 4. That gives two pieces, 3 x 5 and 3 x 3, and the reach from base + 0 to base + 800 + 36 + 4.
#include "memory/plan.h"

#include "memory/trace.h"

#include <algorithm>

namespace triton_san {
namespace {

// Offsets below this can be added up without overflow, and no valid address needs a larger one.
constexpr i64 kTameOffset = 1ll << 61;
constexpr i64 kTameStride = kTameOffset >> 21;

// The first position in first..end-1 whose flag differs from `flag`, or `end`.
i64 skip_flags(const u8 *flags, i64 first, i64 end, bool flag) {
  const u64 eight = flag ? 0x0101010101010101 : 0;
  while (first + 8 <= end && read_as<u64>(flags + first) == eight)
    first += 8;
  while (first < end && flags[first] == flag)
    ++first;
  return first;
}

struct Extremes {
  i64 lowest, highest;
  u64 bits;
};

TRITON_SAN_VECTORIZED Extremes find_extremes(const i64 *offsets, i64 count) {
  i64 lowest = INT64_MAX, highest = INT64_MIN;
  u64 bits = 0;
  for (i64 i = 0; i < count; ++i) {
    lowest = offsets[i] < lowest ? offsets[i] : lowest;
    highest = offsets[i] > highest ? offsets[i] : highest;
    bits |= offsets[i];
  }
  return {lowest, highest, bits};
}

i64 step_after(const i64 *offsets, i64 position) { return u64(offsets[position + 1]) - u64(offsets[position]); }

// Guesses from a sample whether runs would be too short to be worth finding, as in any gather or scatter by loaded
// indices. A wrong guess costs only time.
bool looks_scattered(const Axis &axis, i64 extent) {
  const i64 first = std::clamp<i64>(axis.first, 0, extent), end = std::min({axis.end, extent, first + 10});
  if (!axis.offsets || end - first < 4)
    return false;
  i64 breaks = 0;
  for (i64 i = first; i + 2 < end; ++i)
    breaks += step_after(axis.offsets, i) != step_after(axis.offsets, i + 1);
  return breaks > 2;
}

bool is_active(const Axis &axis, i64 position) {
  return position >= axis.first && position < axis.end && (!axis.mask || axis.mask[position]);
}

u64 offset_at(const Axis &axis, i64 position) {
  return axis.offsets ? axis.offsets[position] : u64(axis.stride) * position;
}

} // namespace

[[gnu::always_inline]] inline void Plan::Runs::add(const Run run) {
  // Field by field: a copy of the whole would have to wait for the stores that made it.
  Run &added = runs.emplace_back();
  added.first = run.first;
  added.count = run.count;
  added.offset = run.offset;
  added.stride = run.stride;
  const i64 stride = run.count > 1 ? run.stride : 0;
  if (stride < -kTameStride || stride > kTameStride || run.offset < -kTameOffset || run.offset > kTameOffset) {
    wild = true;
    return;
  }
  const i64 last = run.offset + (run.count - 1) * stride;
  lowest = std::min({lowest, run.offset, last});
  highest = std::max({highest, run.offset, last});
  bits |= run.offset | stride;
}

[[gnu::always_inline]] inline void Plan::Runs::build(const Axis &axis, i64 extent, bool scattered) {
  runs.clear();
  positions = 0;
  lowest = INT64_MAX;
  highest = INT64_MIN;
  bits = 0;
  wild = false;
  const i64 first = std::max<i64>(axis.first, 0), end = std::min(axis.end, extent);
  if (axis.mask || axis.offsets) {
    find_runs(axis, first, end, scattered);
  } else if (first < end) {
    positions = end - first;
    add({first, positions, i64(u64(axis.stride) * first), axis.stride});
  }
}

void Plan::Runs::find_runs(const Axis &axis, i64 first, i64 end, bool scattered) {
  for (i64 stop = end; first < end; first = stop) {
    if (axis.mask) {
      first = skip_flags(axis.mask, first, end, false);
      stop = skip_flags(axis.mask, first, end, true);
      if (first == stop)
        return;
    }
    positions += stop - first;
    if (!axis.offsets) {
      add({first, stop - first, i64(offset_at(axis, first)), axis.stride});
    } else if (scattered) {
      const Extremes extremes = find_extremes(axis.offsets + first, stop - first);
      runs.push_back({first, stop - first, 0, 0});
      lowest = std::min(lowest, extremes.lowest);
      highest = std::max(highest, extremes.highest);
      bits |= extremes.bits;
      wild |= lowest < -kTameOffset || highest > kTameOffset;
    } else {
      for (i64 start = first, last; start < stop; start = last + 1) {
        const i64 stride = start + 1 < stop ? step_after(axis.offsets, start) : 0;
        for (last = start; last + 1 < stop && step_after(axis.offsets, last) == stride;)
          ++last;
        add({start, last - start + 1, axis.offsets[start], stride});
      }
    }
  }
}

void Plan::build_axes(u64 base, const Axis &rows, i64 height, const Axis &columns, i64 row_lanes) {
  base_ = base;
  width = row_lanes;
  scattered_ = looks_scattered(columns, width) ? columns.offsets : nullptr;
  rows_.build(rows, height, false);
  columns_.build(columns, width, scattered_);
  active_lanes = rows_.positions * columns_.positions;
}

void Plan::build(const SiteTraits &site, const Access &access) {
  size_ = site.size;
  dropped_lanes = false;
  origin = access.origin;
  origins = access.origins;
  if (origins && std::equal(origins + 1, origins + site.lanes, origins)) {
    origin = origins[0];
    origins = nullptr;
  }
  if (access.lane_offsets || access.lane_mask || access.traced_address || access.traced_mask) {
    spread_over_lanes(site, access);
    build_from_lanes(site);
  } else {
    build_axes(access.base, access.rows, site.rows, access.columns, site.columns);
  }
}

void Plan::build_from_lanes(const SiteTraits &site) {
  Axis lanes;
  lanes.offsets = addresses.data();
  lanes.mask = active.data();
  build_axes(0, {}, 1, lanes, site.lanes);
}

void Plan::spread_over_lanes(const SiteTraits &site, const Access &access) {
  const i64 lanes = site.lanes, columns = site.columns;
  addresses.resize(lanes);
  active.resize(lanes);
  i64 *address = addresses.data();
  u8 *flag = active.data();
  Axis row_axis = access.rows, column_axis = access.columns;
  if (access.traced_mask) {
    row_axis.first = column_axis.first = 0;
    row_axis.end = column_axis.end = kUnbounded;
  }
  for (i64 column = 0; column < columns; ++column) {
    address[column] = access.base + offset_at(column_axis, column);
    flag[column] = is_active(column_axis, column);
  }
  for (i64 row = site.rows - 1; row >= 0; --row) { // backwards, since row 0 holds the columns' share
    const u64 offset = offset_at(row_axis, row);
    const u8 on = is_active(row_axis, row);
    for (i64 column = 0; column < columns; ++column)
      address[row * columns + column] = address[column] + offset;
    for (i64 column = 0; column < columns; ++column)
      flag[row * columns + column] = flag[column] & on;
  }
  if (const i64 *offsets = access.lane_offsets)
    for (i64 lane = 0; lane < lanes; ++lane)
      address[lane] += u64(offsets[lane]);
  if (const u8 *mask = access.lane_mask)
    for (i64 lane = 0; lane < lanes; ++lane)
      flag[lane] &= mask[lane];
  for (i64 lane = 0; access.traced_address && lane < lanes; ++lane)
    address[lane] = (*access.traced_address)[lane].real;
  for (i64 lane = 0; access.traced_mask && lane < lanes; ++lane)
    flag[lane] &= (*access.traced_mask)[lane].real != 0;
}

bool Plan::find_reach(Block &reach) const {
  if (rows_.wild || columns_.wild)
    return false;
  reach.begin = base_ + rows_.lowest + columns_.lowest;
  reach.end = base_ + rows_.highest + columns_.highest + size_;
  return reach.begin < reach.end;
}

u8 *Plan::in_place(const SiteTraits &site) const {
  if (active_lanes != site.lanes || scattered_ || rows_.runs.size() != 1 || columns_.runs.size() != 1)
    return nullptr;
  const Run &row = rows_.runs[0], &column = columns_.runs[0];
  const bool packed = (column.count == 1 || column.stride == size_) && (row.count == 1 || row.stride == width * size_);
  return packed ? memory_at(base_ + row.offset + column.offset) : nullptr;
}

} // namespace triton_san
