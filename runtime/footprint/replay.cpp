#include "footprint/replay.h"

#include "core/sanitizers.h"

#include <unordered_map>

namespace triton_san {
namespace {

// TSan has 256 slots for threads, and forgets what a thread did when its slot is reused.
constexpr std::size_t kMostFibers = 128;

// Fibers that start after everything the launching thread has done, and end before what it does next.
class Fibers {
public:
  Fibers() : home_(__tsan_get_current_fiber()) {}
  ~Fibers() {
    for (auto [key, fiber] : fibers_) {
      __tsan_switch_to_fiber(fiber, kSwitchWithoutOrdering);
      __tsan_switch_to_fiber(home_, 0);
      __tsan_destroy_fiber(fiber);
    }
  }

  // Null if there are too many.
  void *of(i64 program) {
    if (!fibers_.count(program) && fibers_.size() >= kMostFibers)
      return nullptr;
    void *&fiber = fibers_[program];
    if (!fiber)
      fiber = __tsan_create_fiber(0);
    return fiber;
  }

  template <class Body> void run(i64 program, Body body) {
    if (void *fiber = of(program)) {
      __tsan_switch_to_fiber(fiber, kSwitchWithoutOrdering);
      body();
      __tsan_switch_to_fiber(home_, kSwitchWithoutOrdering);
    }
  }

private:
  void *home_;
  std::unordered_map<i64, void *> fibers_;
};

Fibers *live_fibers = nullptr;

void touch(const Launch &launch, const ReplayedAccess &access) {
  const SiteTraits &site = launch.kernel->sites[access.site];
  (site.writes ? __tsan_write_range_pc : __tsan_read_range_pc)(memory_at(access.address), site.size, access.pc);
}

} // namespace

void replay_race(const Launch &launch, const Replay &replay) {
  if (!__tsan_create_fiber)
    return;
  const Ordering &ordering = launch.ordering;
  std::unordered_map<u32, u64> chains; // a word for TSan to synchronise on, for each chain of releases
  Fibers fibers;
  for (const ReplayedAccess *access : {&replay.earlier, &replay.later})
    __tsan_set_fiber_name(fibers.of(access->program), ("program " + std::to_string(access->program)).c_str());

  fibers.run(replay.earlier.program, [&] { touch(launch, replay.earlier); });
  const u32 first = ordering.node_after({u32(replay.earlier.program), u32(replay.earlier.node)});
  for (u32 node = first; node && node <= replay.later.node; ++node)
    ordering.for_each_edge(node, [&](Ordering::Edge edge) {
      void *word = &chains[ordering.release(edge.release).chain];
      fibers.run(ordering.nodes()[node].program, [&] { (edge.acquires ? __tsan_acquire : __tsan_release)(word); });
    });
  fibers.run(replay.later.program, [&] { touch(launch, replay.later); });
}

void open_live_fibers() { live_fibers = __tsan_create_fiber ? new Fibers : nullptr; }

void *live_fiber_for(i64 program) { return live_fibers ? live_fibers->of(program % kMostFibers) : nullptr; }

void close_live_fibers() {
  delete live_fibers;
  live_fibers = nullptr;
}

} // namespace triton_san
