// Decides which lanes of an access may run.
//
// The checks clear a whole tile by its range. If one can't, each lane is judged alone, so the findings are
// exact either way.
#pragma once

#include "core/worker.h"

namespace triton_san {

// Reports the faults of worker.access, and leaves in worker.plan the lanes that may run.
void admit(const Event &event);

} // namespace triton_san
