// Finds a load that a pipelined loop issues before a write that the program puts first.
//
// The load of step t is issued at the end of step t - lead, so it misses what later steps write, and its own too.
#pragma once

#include "core/check.h"

namespace triton_san {

class Pipelines : public Check {
public:
  void begin_loop() { writes_.clear(); }
  void begin_step() { ++step_; }
  void reset() { writes_ = {}; }

  void on_admitted(const Event &event) {
    if (event.site.lead && event.worker.launch->keeps_footprints)
      follow(event);
  }

private:
  void follow(const Event &event);

  std::vector<Record> writes_; // of the last steps, each with its step as its `sequence`
  u32 step_ = 0;
};

} // namespace triton_san
