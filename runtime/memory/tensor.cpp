#include "memory/tensor.h"

#include "core/sanitizers.h"

#include <algorithm>

namespace triton_san {
namespace {

constexpr std::size_t kMostDimensionsPlaced = 8;

} // namespace

void View::assign(u64 data, i64 element_size, i64 rank, const i64 *shape) {
  data_ = data;
  run_ = element_size;
  dimensions_.clear();
  for (i64 i = 0; i < rank; ++i) {
    const i64 size = shape[2 * i], stride = shape[2 * i + 1] * element_size;
    if (size == 0) {
      end_ = data;
      run_ = 0;
      return dimensions_.clear();
    }
    if (size > 1 && stride != 0)
      dimensions_.push_back({size, stride, 0});
  }
  std::sort(dimensions_.begin(), dimensions_.end(), [](auto &a, auto &b) { return a.stride < b.stride; });

  i64 span = run_;
  std::size_t kept = 0;
  for (const Dimension dimension : dimensions_) {
    Dimension *inner = kept ? &dimensions_[kept - 1] : nullptr;
    if (!inner && dimension.stride <= run_)
      run_ += (dimension.size - 1) * dimension.stride;
    else if (inner && dimension.stride == inner->size * inner->stride)
      inner->size *= dimension.size;
    else
      dimensions_[kept++] = {dimension.size, dimension.stride, span};
    span += (dimension.size - 1) * dimension.stride;
  }
  dimensions_.resize(kept);
  std::reverse(dimensions_.begin(), dimensions_.end());
  end_ = data + span;
}

bool View::holds_byte(i64 offset, std::size_t dimension) const {
  if (dimension == dimensions_.size())
    return offset < run_;
  // In a view that doesn't overlap itself, only the first index tried can fit.
  const auto [size, stride, inner_span] = dimensions_[dimension];
  for (i64 index = std::min(offset / stride, size - 1); index >= 0 && offset - index * stride < inner_span; --index)
    if (holds_byte(offset - index * stride, dimension + 1))
      return true;
  return false;
}

bool View::holds(u64 address, i64 size) const {
  if (!span().holds(address, size))
    return false;
  if (dense() || surely_holds({address, size, 1, 0, 1, 0}))
    return true;
  for (i64 byte = 0; byte < size; ++byte)
    if (!holds_byte(address + byte - data_, 0))
      return false;
  return true;
}

bool View::surely_holds(Rectangle rectangle) const {
  if (dimensions_.size() > kMostDimensionsPlaced)
    return false;
  // Find the index of the far corner, stepping each walk along the dimension that matches its stride.
  std::pair<i64, i64> walks[] = {{rectangle.rows, rectangle.row_stride}, {rectangle.columns, rectangle.column_stride}};
  for (auto &[count, stride] : walks)
    if (stride < 0) {
      rectangle.address += (count - 1) * stride;
      stride = -stride;
    }
  if (rectangle.address < data_)
    return false;
  i64 offset = rectangle.address - data_;
  for (const Dimension &dimension : dimensions_) {
    i64 index = offset / dimension.stride;
    offset %= dimension.stride;
    for (auto &[count, stride] : walks)
      if (count > 1 && stride >= dimension.stride) {
        index += (count - 1) * (stride / dimension.stride);
        stride %= dimension.stride;
      }
    if (index >= dimension.size)
      return false;
  }
  for (auto [count, stride] : walks)
    offset += (count - 1) * stride;
  return offset + rectangle.size <= run_;
}

const i64 *Tensor::read(const i64 *words, bool checks_view) {
  const u64 begin = words[0];
  const i64 bytes = words[1], element_size = words[5], rank = words[6];
  storage = {begin, begin + bytes};
  // A tensor can outlive memory that it borrowed.
  bounded = bytes == 0 || (bytes > 0 && !(__asan_region_is_poisoned && __asan_region_is_poisoned(memory_at(begin), 1)));
  unwritten_pattern = words[2];
  unwritten_window = words[3];
  const i64 whole[] = {bytes, 1};
  if (checks_view)
    view.assign(words[4], element_size, rank, words + 7);
  if (!checks_view || !storage.holds(view.span().begin, view.span().end - view.span().begin))
    view.assign(begin, 1, 1, whole);
  return words + 7 + 2 * rank;
}

bool Tensor::is_unwritten(u64 address, i64 size) const {
  i64 window = std::max(size, unwritten_window);
  address &= -window;
  // The last window may be cut short; slide it back, if the storage is long enough to be sure.
  if (!storage.holds(address, window)) {
    window = std::min<i64>(window, storage.end - storage.begin);
    address = storage.end - window;
    if (window < 4)
      return false;
  }
  const int turn = 8 * (address % 8);
  const u64 expected = turn ? unwritten_pattern >> turn | unwritten_pattern << (64 - turn) : unwritten_pattern;
  if (window == 4)
    return read_as<u32>(memory_at(address)) == static_cast<u32>(expected);
  if (window == 8)
    return read_as<u64>(memory_at(address)) == expected;
  return std::memcmp(memory_at(address), &expected, window) == 0;
}

// The offset of the first window at or after `from` that holds the pattern, or -1.
TRITON_SAN_EXPORT i64 triton_san_find_unwritten(u64 begin, i64 bytes, i64 from, u64 pattern, i64 window) {
  Tensor tensor;
  tensor.storage = {begin, begin + bytes};
  tensor.unwritten_pattern = pattern;
  tensor.unwritten_window = window;
  constexpr i64 kStep = 256;
  for (i64 start = from & -kStep; start < bytes; start += kStep) {
    u32 suspect = start + kStep > bytes;
    if (!suspect)
      for (i64 i = 0; i < kStep; i += 4) {
        const u32 word = read_as<u32>(memory_at(begin + start + i));
        suspect |= (word == static_cast<u32>(pattern)) | (word == pattern >> 32);
      }
    for (i64 offset = start; suspect && offset < std::min(start + kStep, bytes); offset += window)
      if (tensor.is_unwritten(begin + offset, 1))
        return offset;
  }
  return -1;
}

TRITON_SAN_EXPORT void triton_san_fill_unwritten(u8 *begin, i64 bytes, u64 pattern) {
  for (i64 offset = 0; offset + 8 <= bytes; offset += 8)
    write_as(begin + offset, pattern);
  std::memcpy(begin + (bytes & -8), &pattern, bytes % 8);
}

} // namespace triton_san
