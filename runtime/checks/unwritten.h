// Notices loads and updates of memory that still holds the pattern that torch.empty was filled with.
//
// Such elements read as zero, as fresh memory does on a GPU. Where the program has filled them with NaN, the pattern
// is made of NaNs, and is read as it is.
#pragma once

#include "core/check.h"

namespace triton_san {

inline bool holds_pattern(u64 pattern, u64 address, i64 size) {
  const int turn = 8 * (address % 8);
  const u64 expected = turn ? pattern >> turn | pattern << (64 - turn) : pattern;
  if (size == 4)
    return read_as<u32>(memory_at(address)) == static_cast<u32>(expected);
  if (size == 8)
    return read_as<u64>(memory_at(address)) == expected;
  return std::memcmp(memory_at(address), &expected, size) == 0;
}

// Whether the window that holds `address` is still as torch.empty left it.
inline bool is_unwritten(const Tensor &tensor, u64 address) {
  const Block &storage = tensor.storage;
  i64 window = tensor.fill_window;
  address &= -window;
  // The last window may be cut short; slide it back, if the storage is long enough to be sure.
  if (!storage.holds(address, window)) {
    window = std::min<i64>(window, storage.end - storage.begin);
    address = storage.end - window;
    if (window < 4)
      return false;
  }
  return holds_pattern(tensor.fill_pattern, address, window);
}

class Unwritten : public Check {
public:
  static void on_tensor(const Launch &, Tensor &tensor) { tensor.watched |= tensor.fill_window != 0; }

  void on_loaded(const Event &event, u8 *tile) {
    if (event.site.writes)
      return;
    u8 *flags = event.worker.access.flags;
    for_each_unwritten(event, [&](const Part &part) {
      std::memset(tile + part.lane * event.site.size + part.offset, 0, part.zeroed);
      if (flags)
        flags[part.lane] = 1;
    });
  }

  // An update of memory that nothing wrote stores a value built on it. An exchange only returns it.
  void on_atomic(const Event &event, const u8 *) {
    const Operation operation = event.site.operation;
    if (operation == Operation::AtomicLoad || operation == Operation::AtomicStore)
      return;
    std::vector<Part> parts;
    for_each_unwritten(event, [&](const Part &part) { parts.push_back(part); });
    if (parts.empty())
      return;
    std::vector<u8> is_faulty(event.site.lanes);
    for (const Part &part : parts) {
      std::memset(memory_at(part.address + part.offset), 0, part.zeroed);
      is_faulty[part.lane] = 1;
    }
    if (u8 *flags = event.worker.access.flags)
      std::copy(is_faulty.begin(), is_faulty.end(), flags);
    if (operation == Operation::Exchange)
      return;
    const Part &first = *std::min_element(parts.begin(), parts.end(), [](auto &a, auto &b) { return a.lane < b.lane; });
    event.worker.report({"unwritten-update", event.number, event.worker.plan.origin_of(first.lane)},
                        [&](Details &details) {
                          details.add("address", first.address);
                          details.blame_lanes(event.site.lanes, [&](i64 lane) { return is_faulty[lane]; });
                        });
  }

private:
  // Some bytes of a lane's element that nothing wrote.
  struct Part {
    i64 lane;
    u64 address; // of the element
    i64 offset;
    i64 zeroed; // how many of them read as zero
  };

  template <class Visit> static void for_each_unwritten(const Event &event, Visit visit) {
    const Launch &launch = *event.worker.launch;
    const Plan &plan = event.worker.plan;
    const i64 size = event.site.size;
    if (!plan.origins && !launch.tensor(plan.origin).fill_window)
      return;
    plan.for_each_lane([&](i64 lane, u64 address) {
      const Tensor &tensor = launch.tensor(plan.origin_of(lane));
      const i64 window = tensor.fill_window, half = window / 2;
      const bool is_nan = (tensor.fill_pattern >> 56) == 0x7f;
      for (i64 offset = 0; window && offset < size; offset += window) {
        const u64 start = address + offset;
        if (is_unwritten(tensor, start))
          visit(Part{lane, address, offset, is_nan ? 0 : std::min(size, window)});
        // Half a window could match by chance, but hardly just where the written bytes end.
        else if (size >= window && holds_pattern(tensor.fill_pattern, start + half, half) &&
                 is_unwritten(tensor, start + window))
          visit(Part{lane, address, offset + half, is_nan ? 0 : half});
      }
    });
  }
};

} // namespace triton_san
