// Shows programs to the TSan runtime, each as a fiber.
#pragma once

#include "core/launch.h"

namespace triton_san {

struct ReplayedAccess {
  i64 program, node, site;
  u64 address;
  void *pc;
};

struct Replay {
  ReplayedAccess earlier, later;
};

// Replays two accesses and the synchronisation between them, so that TSan gives its own verdict.
void replay_race(const Launch &launch, const Replay &replay);

// Under --instrument-all TSan watches the launch as it runs, on a pool of fibers that programs share.
void open_live_fibers();
void *live_fiber_for(i64 program);
void close_live_fibers();

} // namespace triton_san
