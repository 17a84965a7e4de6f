// The checks that subscribe to events. Where two object to a lane, the earlier one's objection stands.
//
// A check that only exports functions for kernels to call is a .cpp file here, and needs no entry.
#pragma once

#include "checks/asynchrony.h"
#include "checks/authors.h"
#include "checks/barriers.h"
#include "checks/bounds.h"
#include "checks/deadlocks.h"
#include "checks/descriptors.h"
#include "checks/lane_conflicts.h"
#include "checks/overflow.h"
#include "checks/pipelines.h"
#include "checks/races.h"
#include "checks/specials.h"
#include "checks/sum_order.h"
#include "checks/taints.h"
#include "checks/touches.h"
#include "checks/unwritten.h"
#include "checks/writers.h"

namespace triton_san {

using AllChecks = CheckList< //
    Taints,                  //
    Overflow,                //
    Bounds,                  //
    Unwritten,               //
    StoredSpecials,          //
    Writers,                 //
    Authors,                 //
    SumOrder,                //
    Races,                   //
    LaneConflicts,           //
    Barriers,                //
    Descriptors,             //
    Pipelines,               //
    Asynchrony,              //
    Touches,                 //
    Deadlocks>;

} // namespace triton_san
