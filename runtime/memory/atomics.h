// Atomic operations on tiles.
//
// They are plain reads and writes under one lock for the tile, which is many times faster than a locked
// instruction for each lane. Launches take turns, so no one else can be looking.
#pragma once

#include "memory/admit.h"

namespace triton_san {

// Runs the lanes in worker.plan. Each of the three tiles may be null if the operation has no such thing.
void run_atomic(const Event &event, const u8 *values, const u8 *expected, u8 *old);

// Adds a helper thread's private counters to their tensors.
void merge_counts(Worker &worker);

} // namespace triton_san
