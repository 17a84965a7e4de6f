// Objects to a lane whose address differs from what 64-bit arithmetic gives.
#pragma once

#include "core/check.h"

namespace triton_san {

class Overflow : public Check {
public:
  bool clears(const Event &event, const Block &) { return !event.worker.access.traced_address; }

  const Objection *judge(const Event &event, i64 lane, u64) {
    static constexpr Objection kWrapped{"integer-overflow", true, cause, describe};
    const Trace *trace = event.worker.access.traced_address;
    return trace && (*trace)[lane].wrapped() && event.worker.launch->kernel->tool != Tool::None ? &kWrapped : nullptr;
  }

private:
  static i64 cause(const Event &event, i64 lane) { return (*event.worker.access.traced_address)[lane].cause; }

  static void describe(Details &details, const Event &event, i64 lane) {
    const Trace::Lane &wrap = (*event.worker.access.traced_address)[lane];
    details.add("left", wrap.left).add("right", wrap.right).add("exact", wrap.exact);
  }
};

} // namespace triton_san
