// Runs the programs of a launch, in one of two ways.
//
// Independent programs spread over the pool's threads. Cooperative ones (see Launch) take turns as
// fibers on the thread that launched, and give way after every atomic that observes or orders.
//
// Either way the launching thread works on a fiber, so that a long launch can return to Python now
// and then, for signals, progress and the findings so far.
#pragma once

#include "core/launch.h"

namespace triton_san {

constexpr i64 kIdleIterationsBeforeStall = 100'000;

// The launch that is running, or whose faults are being read.
const Launch &current_launch();
// Only for the thread that launched.
void pause_if_due();
void pause_now();
// Whether a cooperative fiber that has finished a program should leave instead of taking another.
bool has_too_many_residents();

} // namespace triton_san
