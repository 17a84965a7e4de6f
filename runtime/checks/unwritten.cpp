// What the host asks of storages that hold the pattern of torch.empty; see hooks/unwritten.py.
#include "checks/unwritten.h"

namespace triton_san {
namespace {

Tensor filled_storage(u64 begin, i64 bytes, u64 pattern, i64 window) {
  Tensor tensor;
  tensor.storage = {begin, begin + bytes};
  tensor.fill_pattern = pattern;
  tensor.fill_window = window;
  return tensor;
}

// `axes` has an extent and a stride, in elements, for each axis. The elements come in row-major order.
template <class Visit> void for_each_element(u64 address, i64 size, i64 rank, const i64 *axes, Visit &visit) {
  if (!rank)
    return visit(address);
  for (i64 index = 0; index < axes[0]; ++index, address += axes[1] * size)
    rank == 1 ? visit(address) : for_each_element(address, size, rank - 1, axes + 2, visit);
}

} // namespace

// The offset of the first window at or after `from` that holds the pattern, or -1.
TRITON_SAN_EXPORT i64 triton_san_find_unwritten(u64 begin, i64 bytes, i64 from, u64 pattern, i64 window) {
  const Tensor tensor = filled_storage(begin, bytes, pattern, window);
  constexpr i64 kStep = 256;
  for (i64 start = from & -kStep; start < bytes; start += kStep) {
    u32 suspect = start + kStep > bytes;
    if (!suspect)
      for (i64 i = 0; i < kStep; i += 4) {
        const u32 word = read_as<u32>(memory_at(begin + start + i));
        suspect |= (word == static_cast<u32>(pattern)) | (word == pattern >> 32);
      }
    for (i64 offset = start; suspect && offset < std::min(start + kStep, bytes); offset += window)
      if (is_unwritten(tensor, begin + offset))
        return offset;
  }
  return -1;
}

// `begin` is a multiple of 8.
TRITON_SAN_EXPORT void triton_san_fill_unwritten(u8 *begin, i64 bytes, u64 pattern) {
  for (i64 offset = 0; offset + 8 <= bytes; offset += 8)
    write_as(begin + offset, pattern);
  std::memcpy(begin + (bytes & -8), &pattern, bytes % 8);
}

// Sets a flag for each element of a view that nothing wrote, and returns how many there are.
TRITON_SAN_EXPORT i64 triton_san_flag_unwritten(const TensorHeader *view, u8 *flags) {
  const Tensor tensor = filled_storage(view->storage, view->storage_bytes, view->fill_pattern, view->fill_window);
  i64 count = 0;
  auto visit = [&](u64 address) { count += *flags++ = is_unwritten(tensor, address); };
  for_each_element(view->data, view->element_size, view->rank, reinterpret_cast<const i64 *>(view + 1), visit);
  return count;
}

// Puts the pattern into the flagged elements of a view.
TRITON_SAN_EXPORT void triton_san_refill_unwritten(const TensorHeader *view, const u8 *flags) {
  const u64 repeated[] = {view->fill_pattern, view->fill_pattern, view->fill_pattern};
  auto visit = [&](u64 address) {
    if (*flags++)
      std::memcpy(memory_at(address), reinterpret_cast<const u8 *>(repeated) + address % 8, view->element_size);
  };
  for_each_element(view->data, view->element_size, view->rank, reinterpret_cast<const i64 *>(view + 1), visit);
}

} // namespace triton_san
