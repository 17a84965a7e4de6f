#include "memory/copy.h"

#include "core/sanitizers.h"

#include <algorithm>
#include <utility>

namespace triton_san {
namespace {

// Rows shorter than this are copied in line.
constexpr i64 kShortRow = 512;
constexpr i64 kCacheLine = 64;

TRITON_SAN_VECTORIZED void copy_rows(u8 *to, i64 to_stride, const u8 *from, i64 from_stride, i64 rows, i64 bytes) {
  if (to_stride == bytes && from_stride == bytes) {
    bytes *= rows;
    rows = 1;
  }
  for (i64 row = 0; row < rows; ++row, to += to_stride, from += from_stride) {
    if (bytes < 32 || bytes > kShortRow) {
      std::memcpy(to, from, bytes);
      continue;
    }
    for (i64 offset = 0; offset + 32 < bytes; offset += 32)
      std::memcpy(to + offset, from + offset, 32);
    std::memcpy(to + bytes - 32, from + bytes - 32, 32);
  }
}

// Turns a square of 16-byte rows about its diagonal, by interleaving its halves log2(side) times.
template <class Word, std::size_t... Lane>
void transpose_square(u8 *to, i64 to_stride, const u8 *from, i64 from_stride, std::index_sequence<Lane...>) {
  constexpr std::size_t side = sizeof...(Lane);
  typedef Word Row __attribute__((vector_size(16)));
  Row rows[side];
  (std::memcpy(&rows[Lane], from + i64(Lane) * from_stride, 16), ...);
#pragma GCC unroll 4
  for (std::size_t round = 1; round < side; round *= 2) {
    Row mixed[side];
#pragma GCC unroll 8
    for (std::size_t i = 0; i < side / 2; ++i) {
      mixed[2 * i] = __builtin_shufflevector(rows[i], rows[i + side / 2], (Lane / 2 + Lane % 2 * side)...);
      mixed[2 * i + 1] =
          __builtin_shufflevector(rows[i], rows[i + side / 2], (side / 2 + Lane / 2 + Lane % 2 * side)...);
    }
    ((rows[Lane] = mixed[Lane]), ...);
  }
  (std::memcpy(to + i64(Lane) * to_stride, &rows[Lane], 16), ...);
}

// `from` has `rows` rows of `columns` packed elements; `to` gets one row for each column.
void transpose(u8 *to, i64 to_stride, const u8 *from, i64 from_stride, i64 rows, i64 columns, i64 size) {
  with_word(size, [=](auto word) {
    using Word = decltype(word);
    constexpr i64 bytes = sizeof(Word), side = 16 / bytes;
    const i64 whole_rows = rows & -side, whole_columns = columns & -side;
    for (i64 row = 0; row < whole_rows; row += side)
      for (i64 column = 0; column < whole_columns; column += side)
        transpose_square<Word>(to + column * to_stride + row * bytes, to_stride,
                               from + row * from_stride + column * bytes, from_stride,
                               std::make_index_sequence<side>());
    for (i64 row = 0; row < rows; ++row)
      for (i64 column = row < whole_rows ? whole_columns : 0; column < columns; ++column)
        write_as(to + column * to_stride + row * bytes, read_as<Word>(from + row * from_stride + column * bytes));
  });
}

// The CPU foresees a stream of lines, but not where the next row is.
void prefetch_rows(const Plan &plan, i64 size) {
  plan.for_each_piece([=](const Piece &piece) {
    const i64 bytes = std::min(piece.columns * size, kShortRow);
    if (piece.scattered || piece.column_stride != size || piece.row_stride == piece.columns * size)
      return;
    for (i64 row = 0; row < piece.rows; ++row) {
      const u64 start = piece.address + row * piece.row_stride;
      for (u64 line = start & -kCacheLine; line < start + bytes; line += kCacheLine)
        __builtin_prefetch(memory_at(line));
    }
  });
}

template <bool Stores> void copy_tile(const Event &event, u8 *tile) {
  const Plan &plan = event.worker.plan;
  const i64 size = event.site.size, tile_stride = plan.width * size;
  if (event.site.accessor)
    return plan.for_each_lane(
        [&](i64 lane, u64 address) { call_accessor(event, address, tile + lane * size, Stores); });
  if (plan.width < event.site.lanes)
    prefetch_rows(plan, size);
  plan.for_each_piece([&](const Piece &piece) {
    u8 *near = tile + piece.lane * size, *far = memory_at(piece.address);
    if (!piece.scattered && piece.columns > 1 && piece.column_stride == size) {
      if (Stores)
        copy_rows(far, piece.row_stride, near, tile_stride, piece.rows, piece.columns * size);
      else
        copy_rows(near, tile_stride, far, piece.row_stride, piece.rows, piece.columns * size);
    } else if (!piece.scattered && piece.rows > 1 && piece.row_stride == size) {
      if (Stores)
        transpose(far, piece.column_stride, near, tile_stride, piece.rows, piece.columns, size);
      else
        transpose(near, tile_stride, far, piece.column_stride, piece.columns, piece.rows, size);
    } else {
      with_word(size, [&](auto word) {
        plan.for_each_lane_of(piece, [tile](i64 lane, u64 address) {
          u8 *element = tile + lane * sizeof word;
          std::memcpy(Stores ? memory_at(address) : element, Stores ? element : memory_at(address), sizeof word);
        });
      });
    }
  });
}

} // namespace

void fill_tile(u8 *tile, i64 lanes, i64 size, u64 value) {
  if (!value)
    return void(std::memset(tile, 0, lanes * size));
  with_word(size, [=](auto word) {
    for (i64 lane = 0; lane < lanes; ++lane)
      write_as(tile + lane * sizeof word, static_cast<decltype(word)>(value));
  });
}

void copy_to_tile(const Event &event, u8 *tile) { copy_tile<false>(event, tile); }

void copy_from_tile(const Event &event, const u8 *tile) { copy_tile<true>(event, const_cast<u8 *>(tile)); }

void call_accessor(const Event &event, u64 address, void *value, bool writes) {
  void *fiber = event.worker.sanitizer_fiber;
  void *own = fiber ? __tsan_get_current_fiber() : nullptr;
  if (fiber)
    __tsan_switch_to_fiber(fiber, kSwitchWithoutOrdering);
  event.site.accessor(memory_at(address), value, writes);
  if (fiber)
    __tsan_switch_to_fiber(own, kSwitchWithoutOrdering);
}

TRITON_SAN_EXPORT void triton_san_transpose(u8 *to, const u8 *from, i64 rows, i64 columns, i64 size) {
  transpose(to, rows * size, from, columns * size, rows, columns, size);
}

} // namespace triton_san
