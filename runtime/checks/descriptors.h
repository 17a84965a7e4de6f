// What the copy engine of sm_90 and later demands of a tensor descriptor, and of each access through one.
//
// A flawed descriptor does no harm until it is used, so its flaw waits for an access with the same shape and strides.
#pragma once

#include "core/check.h"

namespace triton_san {

class Descriptors : public Check {
public:
  void add_axis(i64 extent, i64 stride, i64 offset) {
    form_.insert(form_.end(), {extent, stride});
    offsets_.push_back(offset);
  }

  void made(const Worker &worker, i64 site, u64 base, i64 size) {
    Flaw flaw = base % kAlignment ? Flaw{"descriptor-base", 0, i64(base % kAlignment)} : Flaw{};
    for (i64 axis = 0; axis < rank(); ++axis)
      if (extent(axis) <= 0)
        flaw = {"descriptor-empty", axis, extent(axis)};
      else if (axis + 1 < rank() && extent(axis) > 1 && stride(axis) * size % kAlignment)
        flaw = {"descriptor-stride", axis, stride(axis) * size};
    if (flaw.name)
      flawed_[site] = {flaw, worker.program, base, form_};
    else
      flawed_.erase(site);
    forget_axes();
  }

  // `block` has an extent for each axis.
  void used(const Worker &worker, i64 site, i64 origin, i64 size, bool writes, const i64 *block) {
    const Tensor &tensor = worker.launch->tensor(origin);
    for (const auto &[made_at, one] : flawed_)
      if (one.program == worker.program && one.form == form_ && (!tensor.bounded || tensor.storage.holds(one.base, 0)))
        report(worker, made_at, origin, site, one.flaw);
    const i64 last = rank() - 1;
    if (offsets_[last] * size % kAlignment)
      report(worker, site, origin, -1, {"descriptor-offset", last, offsets_[last] * size});
    bool spills = writes && offsets_[last] + block[last] > extent(last);
    for (i64 axis = 0; writes && axis < rank(); ++axis) {
      if (offsets_[axis] < 0)
        report(worker, site, origin, -1, {"descriptor-negative", axis, offsets_[axis]});
      spills = spills && offsets_[axis] >= 0 && offsets_[axis] < extent(axis);
    }
    spill_ = spills ? -(extent(last) * size) & (kAlignment - 1) : 0;
    forget_axes();
  }

  // The engine writes each row up to the next multiple of 16 bytes.
  void on_admitted(const Event &event) {
    if (spill_)
      report_spill(event);
  }

  void reset() {
    flawed_.clear();
    spill_ = 0;
  }

private:
  static constexpr i64 kAlignment = 16;

  struct Flaw {
    const char *name = nullptr;
    i64 axis = 0, amount = 0;
  };
  struct Flawed {
    Flaw flaw;
    i64 program;
    u64 base;
    std::vector<i64> form;
  };

  static void report(const Worker &worker, i64 site, i64 origin, i64 cause, const Flaw &flaw) {
    worker.report({flaw.name, site, origin, cause},
                  [&](Details &details) { details.add("axis", flaw.axis).add("amount", flaw.amount); });
  }

  __attribute__((noinline)) void report_spill(const Event &event) {
    const Plan &plan = event.worker.plan;
    const Launch &launch = *event.worker.launch;
    const Tensor &tensor = launch.tensor(plan.origin);
    if (Block reach; !plan.empty() && plan.find_reach(reach)) {
      if (tensor.bounded && !tensor.storage.holds(reach.end, spill_))
        report(event.worker, event.number, plan.origin, -1, {"descriptor-overrun", 0, spill_});
      else if (launch.has_checks_of(Tool::Asan))
        report(event.worker, event.number, plan.origin, -1, {"descriptor-ragged", 0, spill_});
    }
    spill_ = 0;
  }

  i64 rank() const { return offsets_.size(); }
  i64 extent(i64 axis) const { return form_[2 * axis]; }
  i64 stride(i64 axis) const { return form_[2 * axis + 1]; }
  void forget_axes() {
    form_.clear();
    offsets_.clear();
  }

  std::vector<i64> form_, offsets_; // of the descriptor that the kernel is telling of
  std::map<i64, Flawed> flawed_;    // by the site that made each
  i64 spill_ = 0;                   // the bytes that the next access writes past each of its rows
};

} // namespace triton_san
