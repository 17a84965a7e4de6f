// Reports the tainted values that reach an active lane, for every check that has a TaintRule in Python.
#pragma once

#include "core/check.h"

namespace triton_san {

class Taints : public Check {
public:
  void on_access(const Event &event) {
    Access &access = event.worker.access;
    simplify(access.address_taint, event.site.lanes);
    simplify(access.value_taint, event.site.lanes);
    if (is_clean(access.address_taint) && is_clean(access.value_taint))
      return;
    event.worker.plan.spread_over_lanes(event.site, access);
    report(event, access.address_taint, true);
  }

  bool clears(const Event &event, const Block &) { return is_clean(event.worker.access.address_taint); }

  const Objection *judge(const Event &event, i64 lane, u64) {
    static constexpr Objection kMeaninglessAddress{nullptr, true};
    const u64 sources = taint_of(event.worker.access.address_taint, lane);
    return sources & event.worker.launch->kernel->dropping_taints ? &kMeaninglessAddress : nullptr;
  }

  void on_admitted(const Event &event) { report(event, event.worker.access.value_taint, false); }

private:
  static bool is_clean(const Taint &taint) { return !taint.uniform && !taint.lanes; }

  static u64 taint_of(const Taint &taint, i64 lane) {
    return taint.lanes ? read_word(taint.lanes, lane, taint.size) : taint.uniform;
  }

  // Drops a tile of taints that is all zero, which is the rule.
  static void simplify(Taint &taint, i64 lanes) {
    const u8 *bytes = static_cast<const u8 *>(taint.lanes);
    if (bytes && bytes[0] == 0 && std::memcmp(bytes, bytes + 1, lanes * taint.size - 1) == 0)
      taint.lanes = nullptr;
  }

  static void report(const Event &event, const Taint &taint, bool in_address) {
    if (is_clean(taint))
      return;
    const Plan &plan = event.worker.plan;
    u64 sources = 0;
    for (i64 lane = 0; lane < event.site.lanes; ++lane)
      sources |= plan.active[lane] ? taint_of(taint, lane) : 0;
    for (; sources; sources &= sources - 1) {
      const int bit = __builtin_ctzll(sources);
      event.worker.report({"taint", event.number, plan.origin, bit}, [&](Details &details) {
        describe_reach(details, event, [&](i64 lane) { return taint_of(taint, lane) >> bit & 1; });
        details.add("in_address", in_address);
      });
    }
  }
};

} // namespace triton_san
