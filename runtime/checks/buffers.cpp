// A program's own buffers: indices that are out of range, and threads that share an element with no barrier between.
//
// The state lives in the program's scratch memory, which the kernel has zeroed.
#include "core/worker.h"

#include <algorithm>

namespace triton_san {
namespace {

constexpr int kWarpSize = 32;
constexpr int kEveryThread = -1;

struct Clock {
  i64 now;          // how many barriers the program has passed, those of its warps too
  i64 last_barrier; // the time after the last that held all its threads
};

// The last access of one sort to an element.
struct Visit {
  u32 time; // plus 1, so that 0 is never
  std::uint16_t site;
  std::int16_t thread;

  bool is_recent(const Clock &clock) const { return time > clock.last_barrier; }
  bool races_with(const Visit &later, const Clock &clock) const {
    if (!is_recent(clock) || thread == kEveryThread || later.thread == kEveryThread)
      return is_recent(clock);
    return thread / kWarpSize != later.thread / kWarpSize || (thread != later.thread && time == later.time);
  }
};

// Two readers stand for all: any other thread differs from one of them.
struct Cell {
  Visit write, update, reads[2];
};

void remember_read(Cell &cell, const Visit &read, const Clock &clock) {
  Visit &first = cell.reads[0], &second = cell.reads[1];
  if (!first.is_recent(clock) || first.thread == read.thread)
    first = read;
  else if (!second.is_recent(clock) || second.thread / kWarpSize == first.thread / kWarpSize)
    second = read;
}

} // namespace

TRITON_SAN_EXPORT void triton_san_buffer_index(Worker *worker, i64 site, const u8 *outside, const i64 *indices,
                                               const i64 *words) {
  worker->report({"buffer-index", site}, [&](Details &details) {
    i64 lowest = INT64_MAX, highest = INT64_MIN;
    for (i64 lane = 0; lane < words[0]; ++lane)
      if (outside[lane]) {
        lowest = std::min(lowest, indices[lane]);
        highest = std::max(highest, indices[lane]);
      }
    details.add("lowest", lowest).add("highest", highest).blame_lanes(words[0], [&](i64 i) { return outside[i]; });
  });
}

TRITON_SAN_EXPORT void triton_san_buffer_barrier(Worker *, i64, Clock *clock, const i64 *words) {
  ++clock->now;
  if (!words[0])
    clock->last_barrier = clock->now;
}

// Each lane is a thread. Its element is negative if it doesn't run.
TRITON_SAN_EXPORT void triton_san_buffer_touch(Worker *worker, i64 site, const std::int32_t *elements, const u8 *values,
                                               Cell *cells, const Clock *clock, const i64 *words) {
  const i64 lanes = words[0], size = words[1];
  const Touch touch = Touch(words[2]);
  auto each_lane = [&](auto act) {
    for (i64 lane = 0; lane < lanes; ++lane)
      if (elements[lane] >= 0) {
        const std::int16_t thread = touch == Touch::ReadByAll ? kEveryThread : lane % (INT16_MAX + 1);
        act(lane, cells[elements[lane]], Visit{u32(clock->now + 1), std::uint16_t(site), thread});
      }
  };
  const bool reads = touch == Touch::Read || touch == Touch::ReadByAll;
  i64 reported = -1;
  each_lane([&](i64 lane, Cell &cell, const Visit &visit) {
    auto compare = [&](const Visit &earlier) {
      if (earlier.site == reported || !earlier.races_with(visit, *clock))
        return;
      reported = earlier.site;
      worker->report({"buffer-sharing", site, kUnknownOrigin, earlier.site}, [&](Details &details) {
        details.add("element", elements[lane]).add("threads", {visit.thread, earlier.thread});
      });
    };
    if (!reads || cell.write.thread != kEveryThread) // several wrote one value, and the reader may be among them
      compare(cell.write);
    if (touch != Touch::Update)
      compare(cell.update);
    if (!reads)
      std::for_each(cell.reads, cell.reads + 2, compare);
  });

  if (touch == Touch::Write)
    each_lane([](i64, Cell &cell, const Visit &) { cell = {}; });
  bool has_conflict = false;
  each_lane([&](i64 lane, Cell &cell, Visit visit) {
    if (reads)
      return remember_read(cell, visit, *clock);
    Visit &last = touch == Touch::Write ? cell.write : cell.update;
    if (touch == Touch::Write && last.time && !has_conflict) {
      // The reads are spare until this store is over, and hold the lane that came first.
      const i64 first = cell.reads[0].site << 16 | std::uint16_t(cell.reads[0].thread);
      if ((has_conflict = read_word(values, first, size) != read_word(values, lane, size)))
        worker->report({"buffer-conflict", site}, [&](Details &details) {
          details.add("element", elements[lane]).add("threads", {lane, first});
          details.blame_lanes(lanes, [&](i64 other) { return other == first || other == lane; });
        });
    } else if (touch == Touch::Write) {
      cell.reads[0] = {0, std::uint16_t(lane >> 16), std::int16_t(lane)};
    }
    if (last.is_recent(*clock) && last.thread != visit.thread)
      visit.thread = kEveryThread;
    last = visit;
  });
}

} // namespace triton_san
