// Names the programs of a stalled launch, by the read that each waits on.
#pragma once

#include "core/check.h"

namespace triton_san {

class Deadlocks : public Check {
public:
  static void on_stall(Launch &launch, std::vector<Worker *> waiting) {
    if (launch.cooperative && launch.has_stopped_program) // they wait for one that a failed assertion ended
      return;
    std::sort(waiting.begin(), waiting.end(), [](Worker *a, Worker *b) { return a->program < b->program; });
    std::map<i64, std::vector<Worker *>> by_site;
    for (Worker *worker : waiting)
      by_site[worker->wait.site].push_back(worker);
    for (auto &[site, workers] : by_site)
      report(launch, workers);
  }

private:
  static constexpr std::size_t kWaitersNamed = 16;

  static void report(const Launch &launch, const std::vector<Worker *> &waiting) {
    const auto &wait = waiting[0]->wait;
    waiting[0]->report({"deadlock", wait.site, wait.origin}, [&](Details &details) {
      std::vector<i64> named;
      for (std::size_t i = 0; i < std::min(waiting.size(), kWaitersNamed); ++i)
        named.push_back(waiting[i]->program);
      details.add("address", wait.address).add("value", wait.value).add("waiting", named);
      details.add("waiting_count", waiting.size()).add("residents", launch.kernel->residents);
      details.add("unstarted", std::max<i64>(launch.programs - launch.next_turn, 0));
    });
  }
};

} // namespace triton_san
