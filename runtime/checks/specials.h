// Notices the programs that store a NaN or an infinity, and serves their replay, which finds where it was made.
//
// A launch only scans what it stores. Each program also logs what it loads from tensors that the launch may change,
// and what its atomics return. The log of a program that stored nothing special is dropped. A replay takes those
// values from the log and writes nothing, so it is exact for kernels that work in place or wait for each other.
#pragma once

#include "checks/births.h"
#include "core/check.h"

namespace triton_san {

class StoredSpecials : public Check {
public:
  static void on_tensor(const Launch &launch, Tensor &tensor);
  void reset();

  void on_admitted(const Event &event) {
    if (event.site.replayed)
      skip_write(event);
    else if (event.site.scanned != FloatType::None)
      ++current(event.worker).stores;
    else if (event.worker.plan.dropped_lanes && !event.site.writes && !recalled_)
      current(event.worker).read_stray_lanes = true;
  }
  void on_loaded(const Event &event, u8 *tile) {
    if (event.worker.launch->kernel->scans)
      log_or_recall(event, tile);
  }
  void on_stored(const Event &event, const u8 *values) {
    if (event.site.scanned != FloatType::None && !event.site.replayed)
      scan(event, values);
  }
  void on_atomic(const Event &event, const u8 *values) {
    if (event.site.scanned != FloatType::None)
      scan_atomic(event, values);
  }

  // A replayed program starts with this, and comes back only if it stored something special.
  void begin_replay(Worker &worker);

  Births births;
  std::vector<Mark> marks; // of the values that the next store writes

  struct Program {
    i64 number = -1;
    i64 stores = 0;       // the scanned ones so far, or in a replay those that are left
    i64 last_special = 0; // which of them was the last to store a NaN or an infinity
    bool read_stray_lanes = false;
    bool outgrew_log = false;
    std::vector<u8> log;
  };

private:
  Program &current(const Worker &worker) {
    if (program_.number != worker.program)
      turn_to(worker.program);
    return program_;
  }
  void turn_to(i64 number);
  void log_or_recall(const Event &event, u8 *tile);
  void scan(const Event &event, const u8 *values);
  void scan_atomic(const Event &event, const u8 *values);
  void skip_write(const Event &event);
  void report_marks(const Event &event);

  Program program_;
  const std::vector<u8> *recalled_ = nullptr;
  std::size_t position_ = 0; // in that log
};

} // namespace triton_san
