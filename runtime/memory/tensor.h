// What a launch knows of one pointer argument.
#pragma once

#include "core/support.h"

#include <vector>

namespace triton_san {

// The bytes first..end-1.
struct Block {
  u64 begin = 0;
  u64 end = 0;

  bool holds(u64 address, u64 size) const { return address >= begin && address <= end && size <= end - address; }
};

// Two nested strided walks over `size` bytes each. Strides may be negative.
struct Rectangle {
  u64 address;
  i64 size;
  i64 rows, row_stride;
  i64 columns, column_stride;
};

// Which bytes of a storage are elements of the view passed.
class View {
public:
  // `shape` holds a size and a stride, in elements, for each of `rank` dimensions.
  void assign(u64 data, i64 element_size, i64 rank, const i64 *shape);

  Block span() const { return {data_, end_}; }
  bool dense() const { return dimensions_.empty(); }
  bool holds(u64 address, i64 size) const;
  // Quick, and may say no to a rectangle that is inside.
  bool surely_holds(Rectangle rectangle) const;

private:
  struct Dimension {
    i64 size, stride;
    i64 inner_span; // the bytes that the dimensions with smaller strides reach
  };
  bool holds_byte(i64 offset, std::size_t dimension) const;

  u64 data_ = 0, end_ = 0;
  i64 run_ = 0;                       // bytes without a gap
  std::vector<Dimension> dimensions_; // by falling stride
};

struct Tensor {
  // Returns the words after this tensor's.
  const i64 *read(const i64 *words);
  // Makes the whole storage the view.
  void widen_view();

  bool may_overlap(const Tensor &other) const {
    return !bounded || !other.bounded || (storage.begin < other.storage.end && other.storage.begin < storage.end);
  }
  bool may_change() const { return uses & (Writes | WritesAtomically | Counts32 | Counts64); }
  bool bounded = false; // false if only the heap can judge its accesses
  Block storage;
  View view;
  u64 fill_pattern = 0; // see TensorHeader
  i64 fill_window = 0;
  i64 uses = 0;
  bool tracked = false; // its accesses go into the footprint
  bool watched = false; // a check must see what is loaded from it, and what atomics find there
};

} // namespace triton_san
