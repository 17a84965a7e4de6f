// The active lanes of one access, as a few strided pieces.
#pragma once

#include "memory/tensor.h"

namespace triton_san {

// Neighbouring active positions on one axis.
struct Run {
  i64 first;
  i64 count;
  i64 offset;
  i64 stride;
};

// A run of rows crossed with a run of columns.
struct Piece : Rectangle {
  i64 lane;             // of the first element
  const i64 *scattered; // if set, the columns' offsets from `address`, in place of their stride
};

// Elements that are evenly spaced both in memory and in the tile.
struct Segment {
  u64 address;
  i64 count;
  i64 stride;
  i64 lane;
  i64 lane_step;
};

class Plan {
public:
  void build(const SiteTraits &site, const Access &access);
  // Builds from an address and a flag for each lane, which the caller has left in `addresses` and `active`.
  void build_from_lanes(const SiteTraits &site);
  // Fills `addresses` and `active`.
  void spread_over_lanes(const SiteTraits &site, const Access &access);

  bool empty() const { return !active_lanes; }
  // The smallest block that holds every active lane. False if their offsets are too wild to add up.
  bool find_reach(Block &reach) const;
  bool aligned() const { return !((base_ | rows_.bits | columns_.bits) & (size_ - 1)); }

  template <class Visit> void for_each_piece(Visit visit) const {
    for (const Run &row : rows_.runs)
      for (const Run &column : columns_.runs) {
        const Rectangle rectangle{
            base_ + row.offset + column.offset, size_, row.count, row.stride, column.count, column.stride};
        visit(Piece{rectangle, row.first * width + column.first, scattered_ ? scattered_ + column.first : nullptr});
      }
  }

  template <class Visit> void for_each_segment(Visit visit) const {
    if (origins)
      return for_each_lane([&](i64 lane, u64 address) { visit(Segment{address, 1, size_, lane, 1}); });
    for_each_piece([&](const Piece &piece) {
      if (piece.scattered) {
        for_each_lane_of(piece, [&](i64 lane, u64 address) { visit(Segment{address, 1, size_, lane, 1}); });
      } else if (piece.columns == width && piece.row_stride == width * piece.column_stride) {
        visit(Segment{piece.address, piece.rows * width, piece.column_stride, piece.lane, 1});
      } else if (piece.rows > 1 &&
                 (piece.columns == 1 || (piece.row_stride == size_ && piece.column_stride != size_))) {
        for (i64 column = 0; column < piece.columns; ++column)
          visit(Segment{piece.address + column * piece.column_stride, piece.rows, piece.row_stride, piece.lane + column,
                        width});
      } else {
        for (i64 row = 0; row < piece.rows; ++row)
          visit(Segment{piece.address + row * piece.row_stride, piece.columns, piece.column_stride,
                        piece.lane + row * width, 1});
      }
    });
  }

  // Calls visit(lane, address).
  template <class Visit> void for_each_lane(Visit visit) const {
    for_each_piece([&](const Piece &piece) { for_each_lane_of(piece, visit); });
  }

  template <class Visit> void for_each_lane_of(const Piece piece, Visit visit) const {
    const i64 row_lanes = width;
    for (i64 row = 0; row < piece.rows; ++row) {
      const u64 start = piece.address + row * piece.row_stride;
      const i64 lane = piece.lane + row * row_lanes;
      if (piece.scattered)
        for (i64 column = 0; column < piece.columns; ++column)
          visit(lane + column, start + piece.scattered[column]);
      else
        for (i64 column = 0; column < piece.columns; ++column)
          visit(lane + column, start + column * piece.column_stride);
    }
  }

  // Where the tile lies, if every lane is active and memory holds them just as a tile does. Or null.
  u8 *in_place(const SiteTraits &site) const;

  i64 origin_of(i64 lane) const { return origins ? origins[lane] : origin; }

  i64 width = 0; // lanes in a row
  i64 active_lanes = 0;
  i64 origin = kUnknownOrigin;
  const std::int16_t *origins = nullptr; // set only if they differ
  bool dropped_lanes = false;            // some were faulty; `dropped` says which
  std::vector<i64> addresses;
  std::vector<u8> active, dropped;

private:
  struct Runs {
    void build(const Axis &axis, i64 extent, bool scattered);
    void find_runs(const Axis &axis, i64 first, i64 end, bool scattered);
    void add(Run run);

    std::vector<Run> runs;
    i64 positions = 0;
    i64 lowest = 0, highest = 0;
    u64 bits = 0; // every offset, or-ed together
    bool wild = false;
  };
  void build_axes(u64 base, const Axis &rows, i64 height, const Axis &columns, i64 row_lanes);

  u64 base_ = 0;
  i64 size_ = 0;
  Runs rows_, columns_;
  const i64 *scattered_ = nullptr;
};

} // namespace triton_san
