// Proves that each lane is aligned, and inside the storage and the view that its pointer comes from.
//
// An argument's own storage is the limit for pointers that come from it. The heap is asked about the others,
// and so cannot tell if one of those strays into another live tensor.
#pragma once

#include "core/check.h"
#include "core/sanitizers.h"

namespace triton_san {

class Bounds : public Check {
public:
  static void on_tensor(const Launch &launch, Tensor &tensor) {
    if (!launch.has_checks_of(Tool::Asan))
      tensor.widen_view();
  }

  void reset() { heap_block_ = {}; }

  bool clears(const Event &event, const Block &reach) {
    const Plan &plan = event.worker.plan;
    const Tensor &tensor = event.worker.launch->tensor(plan.origin);
    if (!plan.aligned())
      return false;
    if (!tensor.bounded)
      return is_in_allocation(reach.begin, reach.end - reach.begin);
    if (!tensor.view.span().holds(reach.begin, reach.end - reach.begin))
      return false;
    bool inside = true;
    if (!tensor.view.dense())
      plan.for_each_piece(
          [&](const Piece &piece) { inside = inside && !piece.scattered && tensor.view.surely_holds(piece); });
    return inside;
  }

  const Objection *judge(const Event &event, i64 lane, u64 address) {
    static constexpr Objection kOutOfBounds{"out-of-bounds", true}, kMisaligned{"misaligned-access", true};
    // This one is legal on a GPU, and the program may depend on it.
    static constexpr Objection kOutsideView{"outside-view", false};
    Launch &launch = *event.worker.launch;
    const Tensor &tensor = launch.tensor(event.worker.plan.origin_of(lane));
    const i64 size = event.site.size;
    // A misaligned element that hangs over the end is still first of all misaligned.
    const bool misaligned = address & (size - 1);
    if (tensor.bounded
            ? !tensor.storage.holds(address, misaligned ? 1 : size)
            : !is_in_allocation(address, size) && !is_addressable(launch.mappings, address, size, event.site.writes))
      return &kOutOfBounds;
    if (misaligned)
      return &kMisaligned;
    return !tensor.bounded || tensor.view.holds(address, size) ? nullptr : &kOutsideView;
  }

private:
  bool is_in_allocation(u64 address, u64 size) {
    if (heap_block_.holds(address, size))
      return true;
    const Block found = allocation_at(address);
    if (found.end)
      heap_block_ = found;
    return found.holds(address, size);
  }

  Block heap_block_; // the last allocation that held a pointer of unknown origin
};

// Has ASan report an access by the instruction at `pc`, if it sees a fault there.
TRITON_SAN_EXPORT inline void triton_san_ask_asan(void *pc, u64 address, i64 size, i64 writes) {
  if (!__asan_report_error || !has_asan_shadow(address, size))
    return;
  if (void *poisoned = __asan_region_is_poisoned(memory_at(address), size))
    __asan_report_error(pc, nullptr, __builtin_frame_address(0), poisoned, writes, size, 0);
}

} // namespace triton_san
