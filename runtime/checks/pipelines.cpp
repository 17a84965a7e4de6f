#include "core/events.h"

namespace triton_san {
namespace {

Record record_of(const Event &event, Segment segment, u32 step) {
  const i64 last = segment.stride ? segment.count - 1 : 0;
  const bool falls = segment.stride < 0;
  Record record{};
  record.address = segment.address + (falls ? last * segment.stride : 0);
  record.stride = last ? std::abs(segment.stride) : event.site.size;
  record.count = last + 1;
  record.lane = segment.lane + (falls ? last * segment.lane_step : 0);
  record.lane_step = falls ? -segment.lane_step : segment.lane_step;
  record.moment.program = event.worker.program;
  record.sequence = step;
  record.site = event.number;
  record.origin = event.worker.plan.origin_of(segment.lane);
  record.size = event.site.size;
  return record;
}

} // namespace

void Pipelines::follow(const Event &event) {
  const Worker &worker = event.worker;
  auto is_recent = [&](const Record &write) { return step_ - write.sequence < event.site.lead; };
  if (event.site.writes)
    writes_.erase(writes_.begin(), std::find_if(writes_.begin(), writes_.end(), is_recent));
  std::vector<Record> reads;
  worker.plan.for_each_segment([&](const Segment &segment) {
    const Tensor &tensor = worker.launch->tensor(worker.plan.origin_of(segment.lane));
    if ((tensor.uses & Reads) && tensor.may_change())
      (event.site.writes ? writes_ : reads).push_back(record_of(event, segment, step_));
  });
  if (reads.empty())
    return;

  Records records;
  for (const Record &read : reads)
    records.push_back(&read);
  for (const Record &write : writes_)
    if (is_recent(write))
      records.push_back(&write);
  auto is_read = [&](const Record *record) { return record->site == event.number; };
  auto harmless = [&](auto first, auto last) {
    return std::all_of(first, last, is_read) || std::none_of(first, last, is_read);
  };
  sweep(records, harmless, [&](u64 begin, u64, Records &covering) {
    const auto read = std::find_if(covering.begin(), covering.end(), is_read);
    for (const Record *write : covering)
      if (read != covering.end() && !is_read(write))
        worker.report({"early-load", event.number, (*read)->origin, write->site, write->origin}, [&](Details &details) {
          details.add("later", (*read)->describe(begin)).add("earlier", write->describe(begin));
          details.add("distance", step_ - write->sequence);
        });
  });
}

TRITON_SAN_EXPORT void triton_san_begin_pipeline(Worker *worker, i64, const i64 *) {
  checks_of(*worker).get<Pipelines>().begin_loop();
}

TRITON_SAN_EXPORT void triton_san_begin_pipeline_step(Worker *worker, i64, const i64 *) {
  checks_of(*worker).get<Pipelines>().begin_step();
}

} // namespace triton_san
