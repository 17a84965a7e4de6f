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

const i64 *Tensor::read(const i64 *words) {
  const TensorHeader &header = *reinterpret_cast<const TensorHeader *>(words);
  const i64 *shape = reinterpret_cast<const i64 *>(&header + 1), bytes = header.storage_bytes;
  storage = {header.storage, header.storage + bytes};
  // A tensor can outlive memory that it borrowed.
  bounded = bytes == 0 ||
            (bytes > 0 && !(__asan_region_is_poisoned && __asan_region_is_poisoned(memory_at(storage.begin), 1)));
  fill_pattern = header.fill_pattern;
  fill_window = header.fill_window;
  tracked = watched = false;
  view.assign(header.data, header.element_size, header.rank, shape);
  if (!storage.holds(view.span().begin, view.span().end - view.span().begin))
    widen_view();
  return shape + 2 * header.rank;
}

void Tensor::widen_view() {
  const i64 whole[] = {i64(storage.end - storage.begin), 1};
  view.assign(storage.begin, 1, 1, whole);
}

} // namespace triton_san
