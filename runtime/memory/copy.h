// Moves elements between tensors and tiles.
#pragma once

#include "memory/admit.h"

namespace triton_san {

void fill_tile(u8 *tile, i64 lanes, i64 size, u64 value);

// Copies the lanes in worker.plan.
void copy_to_tile(const Event &event, u8 *tile);
void copy_from_tile(const Event &event, const u8 *tile);

// Moves one element through the site's instrumented accessor.
void call_accessor(const Event &event, u64 address, void *value, bool writes);

} // namespace triton_san
