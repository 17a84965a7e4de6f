// Finds the races between programs, once a launch has run.
//
// It proves that, in the schedule that ran, no two programs touched a byte in conflict without a chain
// of release and acquire between them; and it names every pair of sites that did. It can miss a race
// that needs other values from the atomics than this schedule gave.
#pragma once

#include "core/launch.h"
#include "races/footprint.h"

namespace triton_san {

void find_races(Launch &launch, const std::vector<Footprint *> &footprints);

} // namespace triton_san
