#include "checks/specials.h"

#include "core/events.h"

#include <unordered_map>
#include <utility>

namespace triton_san {
namespace {

constexpr std::size_t kLongestLog = 64 << 20, kAllLogs = 512 << 20, kLogBytesKept = 1 << 20;

// The programs of the last launch that stored something special.
struct Suspects {
  SpinLock lock;
  std::unordered_map<i64, StoredSpecials::Program> programs;
  std::size_t bytes = 0;
  i64 lost = 0; // for want of room for their logs
} suspects;

void report(const Event &event, const Births &births, const Birth &birth, const std::vector<i64> &lanes, u64 address) {
  const char *name = event.site.replayed ? "special" : "special-sum";
  const i64 origin = event.worker.plan.origin_of(lanes[0]), cause = 2 * birth.site + std::isnan(birth.result);
  event.worker.report({name, event.number, origin, cause}, [&](Details &details) {
    details.add("birth", births.describe(birth)).add("address", address);
    details.blame_lanes(event.site.lanes,
                        [&](i64 lane) { return std::binary_search(lanes.begin(), lanes.end(), lane); });
  });
}

} // namespace

void StoredSpecials::on_tensor(const Launch &launch, Tensor &tensor) {
  if (launch.kernel->scans && tensor.may_change())
    tensor.watched |= launch.kernel->replays || tensor.uses & (Reads | ReadsAtomically);
  if (!launch.kernel->replays && (suspects.bytes || suspects.lost)) {
    suspects.programs = decltype(suspects.programs)();
    suspects.bytes = suspects.lost = 0;
  }
}

void StoredSpecials::reset() {
  turn_to(-1);
  if (program_.log.capacity() > kLogBytesKept)
    program_.log = std::vector<u8>();
  if (std::exchange(recalled_, nullptr))
    births.release();
}

void StoredSpecials::turn_to(i64 number) {
  // A stray lane loads a zero that no GPU would give, and has its own finding.
  if (program_.last_special && !program_.read_stray_lanes) {
    std::lock_guard<SpinLock> guard(suspects.lock);
    const std::size_t bytes = program_.log.size() + sizeof program_;
    if (program_.outgrew_log || suspects.bytes + bytes > kAllLogs) {
      ++suspects.lost;
    } else {
      suspects.bytes += bytes;
      suspects.programs.emplace(program_.number, program_);
    }
  }
  program_.log.clear();
  program_ = {number, 0, 0, false, false, std::move(program_.log)};
}

void StoredSpecials::log_or_recall(const Event &event, u8 *tile) {
  Worker &worker = event.worker;
  if (!worker.plan.origins && !worker.launch->tensor(worker.plan.origin).may_change())
    return;
  const std::pair<u8 *, std::size_t> parts[] = {{tile, event.site.lanes * event.site.size},
                                                {worker.access.flags, worker.access.flags ? event.site.lanes : 0}};
  for (const auto &[data, bytes] : parts) {
    if (!bytes)
      continue;
    if (recalled_) {
      if (position_ + bytes > recalled_->size())
        worker.stop();
      std::memcpy(data, recalled_->data() + position_, bytes);
      position_ += bytes;
      continue;
    }
    Program &program = current(worker);
    program.outgrew_log |= program.log.size() + bytes > kLongestLog;
    if (!program.outgrew_log)
      program.log.insert(program.log.end(), data, data + bytes);
  }
}

void StoredSpecials::scan(const Event &event, const u8 *values) {
  const Plan &plan = event.worker.plan;
  const FloatTile tile{event.site.scanned, values};
  if (plan.empty() || !tile.has_special(0, event.site.lanes))
    return;
  bool is_stored = false;
  plan.for_each_piece([&](const Piece &piece) {
    for (i64 row = 0; row < piece.rows && !is_stored; ++row)
      is_stored = tile.has_special(piece.lane + row * plan.width, piece.columns);
  });
  if (!is_stored)
    return;
  Program &program = current(event.worker);
  if (!program.last_special)
    event.worker.report({"special-stored", 0}, [](Details &) {});
  program.last_special = program.stores;
}

// An atomic addition is also an operation, which may overflow, or add infinities of opposite signs.
void StoredSpecials::scan_atomic(const Event &event, const u8 *values) {
  const FloatTile tile{event.site.scanned, values};
  const Operation operation = event.site.operation;
  if (operation < Operation::AddHalf || operation > Operation::AddFloat)
    return scan(event, values);
  if (!tile.may_overflow_a_sum(event.site.lanes))
    return;
  scan(event, values);
  std::unordered_map<u64, double> sums;
  event.worker.plan.for_each_lane([&](i64 lane, u64 address) {
    double &sum = sums.try_emplace(address, FloatTile{tile.type, memory_at(address)}[0]).first->second;
    const double before = sum, added = tile[lane];
    sum = tile.round(before + added);
    const bool is_made = std::isnan(sum) ? !std::isnan(before) && !std::isnan(added)
                                         : std::isinf(sum) && std::isfinite(before) && std::isfinite(added);
    if (is_made)
      report(event, births, {event.number, lane, FloatOpClass::Sum, sum, 2, {{before, 0}, {added, 0}}, 0}, {lane},
             address);
  });
}

void StoredSpecials::begin_replay(Worker &worker) {
  const auto found = suspects.programs.find(worker.program);
  if (found == suspects.programs.end())
    worker.stop();
  program_.stores = found->second.last_special;
  recalled_ = &found->second.log;
  position_ = 0;
  births.clear();
}

void StoredSpecials::report_marks(const Event &event) {
  struct Reach {
    Mark first;
    u64 address;
    std::vector<i64> lanes;
  };
  std::map<std::pair<i64, Rank>, Reach> reaches;
  event.worker.plan.for_each_lane([&](i64 lane, u64 address) {
    const Mark mark = marks[lane];
    if (mark && rank_of(mark) != Rank::Loaded)
      reaches.try_emplace({births.of(mark).site, rank_of(mark)}, Reach{mark, address, {}})
          .first->second.lanes.push_back(lane);
  });
  for (auto &[key, reach] : reaches) {
    std::sort(reach.lanes.begin(), reach.lanes.end());
    report(event, births, births.of(reach.first), reach.lanes, reach.address);
  }
}

void StoredSpecials::skip_write(const Event &event) {
  if (event.site.scanned != FloatType::None) {
    if (!marks.empty())
      report_marks(event);
    if (--program_.stores == 0)
      event.worker.stop();
  }
  Plan &plan = event.worker.plan;
  Access nothing;
  nothing.origin = plan.origin;
  nothing.rows.end = 0;
  const std::int16_t *origins = plan.origins;
  plan.build(event.site, nothing);
  plan.origins = origins;
}

TRITON_SAN_EXPORT void triton_san_begin_replay(Worker *worker, i64, const i64 *) {
  checks_of(*worker).get<StoredSpecials>().begin_replay(*worker);
}

TRITON_SAN_EXPORT void triton_san_mark_stored(Worker *worker, i64, const Mark *marks, const i64 *words) {
  std::vector<Mark> &kept = checks_of(*worker).get<StoredSpecials>().marks;
  const bool any = std::any_of(marks, marks + words[0], [](Mark mark) { return mark; });
  kept.assign(marks, marks + (any ? words[0] : 0));
}

TRITON_SAN_EXPORT i64 triton_san_suspects() { return suspects.programs.size(); }

TRITON_SAN_EXPORT i64 triton_san_lost_suspects() { return suspects.lost; }

} // namespace triton_san
