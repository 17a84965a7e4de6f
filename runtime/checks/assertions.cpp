// tl.device_assert.
#include "core/worker.h"

#include <algorithm>

namespace triton_san {

// Reports the lanes whose flag is clear, and stops the program if there are any.
TRITON_SAN_EXPORT void triton_san_assert(Worker *worker, i64 site, const u8 *holds, const i64 *words) {
  const i64 lanes = words[0];
  if (std::find(holds, holds + lanes, 0) == holds + lanes)
    return;
  worker->report({"assertion", site},
                 [&](Details &details) { details.blame_lanes(lanes, [&](i64 lane) { return !holds[lane]; }); });
  worker->launch->has_stopped_program = true;
  worker->stop();
}

} // namespace triton_san
