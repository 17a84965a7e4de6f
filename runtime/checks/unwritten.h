// Notices loads and updates of memory that still holds the pattern that torch.empty was filled with.
//
// Such elements read as zero, as fresh memory does on a GPU.
#pragma once

#include "core/check.h"

namespace triton_san {

// Whether the element at `address` still holds what torch.empty was filled with.
inline bool is_unwritten(const Tensor &tensor, u64 address, i64 size) {
  const Block &storage = tensor.storage;
  const u64 pattern = tensor.fill_pattern;
  i64 window = std::max(size, tensor.fill_window);
  address &= -window;
  // The last window may be cut short; slide it back, if the storage is long enough to be sure.
  if (!storage.holds(address, window)) {
    window = std::min<i64>(window, storage.end - storage.begin);
    address = storage.end - window;
    if (window < 4)
      return false;
  }
  const int turn = 8 * (address % 8);
  const u64 expected = turn ? pattern >> turn | pattern << (64 - turn) : pattern;
  if (window == 4)
    return read_as<u32>(memory_at(address)) == static_cast<u32>(expected);
  if (window == 8)
    return read_as<u64>(memory_at(address)) == expected;
  return std::memcmp(memory_at(address), &expected, window) == 0;
}

// The offset of the first window at or after `from` that holds the pattern, or -1.
TRITON_SAN_EXPORT inline i64 triton_san_find_unwritten(u64 begin, i64 bytes, i64 from, u64 pattern, i64 window) {
  Tensor tensor;
  tensor.storage = {begin, begin + bytes};
  tensor.fill_pattern = pattern;
  tensor.fill_window = window;
  constexpr i64 kStep = 256;
  for (i64 start = from & -kStep; start < bytes; start += kStep) {
    u32 suspect = start + kStep > bytes;
    if (!suspect)
      for (i64 i = 0; i < kStep; i += 4) {
        const u32 word = read_as<u32>(memory_at(begin + start + i));
        suspect |= (word == static_cast<u32>(pattern)) | (word == pattern >> 32);
      }
    for (i64 offset = start; suspect && offset < std::min(start + kStep, bytes); offset += window)
      if (is_unwritten(tensor, begin + offset, 1))
        return offset;
  }
  return -1;
}

TRITON_SAN_EXPORT inline void triton_san_fill_unwritten(u8 *begin, i64 bytes, u64 pattern) {
  for (i64 offset = 0; offset + 8 <= bytes; offset += 8)
    write_as(begin + offset, pattern);
  std::memcpy(begin + (bytes & -8), &pattern, bytes % 8);
}

class Unwritten : public Check {
public:
  static void on_tensor(const Launch &, Tensor &tensor) { tensor.watched |= tensor.fill_window != 0; }

  void on_loaded(const Event &event, u8 *tile) {
    if (event.site.writes)
      return;
    u8 *flags = event.worker.access.flags;
    for_each_unwritten(event, [&](i64 lane, u64) {
      std::memset(tile + lane * event.site.size, 0, event.site.size);
      if (flags)
        flags[lane] = 1;
    });
  }

  // An update of memory that nothing wrote stores a value built on it.
  void on_atomic(const Event &event, const u8 *) {
    const Operation operation = event.site.operation;
    if (operation == Operation::AtomicLoad || operation == Operation::AtomicStore)
      return;
    std::vector<std::pair<i64, u64>> unwritten;
    for_each_unwritten(event, [&](i64 lane, u64 address) { unwritten.emplace_back(lane, address); });
    for (auto [lane, address] : unwritten)
      std::memset(memory_at(address), 0, event.site.size);
    if (unwritten.empty() || operation == Operation::Exchange)
      return;
    std::sort(unwritten.begin(), unwritten.end());
    const i64 origin = event.worker.plan.origin_of(unwritten[0].first);
    event.worker.report({"unwritten-update", event.number, origin}, [&](Details &details) {
      details.add("address", unwritten[0].second).blame_lanes(event.site.lanes, [&](i64 lane) {
        const auto found = std::lower_bound(unwritten.begin(), unwritten.end(), std::pair<i64, u64>{lane, 0});
        return found != unwritten.end() && found->first == lane;
      });
    });
  }

private:
  template <class Visit> static void for_each_unwritten(const Event &event, Visit visit) {
    const Launch &launch = *event.worker.launch;
    const Plan &plan = event.worker.plan;
    if (plan.origins || launch.tensor(plan.origin).fill_window)
      plan.for_each_lane([&](i64 lane, u64 address) {
        const Tensor &tensor = launch.tensor(plan.origin_of(lane));
        if (tensor.fill_window && is_unwritten(tensor, address, event.site.size))
          visit(lane, address);
      });
  }
};

} // namespace triton_san
