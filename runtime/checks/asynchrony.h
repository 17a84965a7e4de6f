// Proves that every two conflicting accesses of a program are ordered, when one of them is asynchronous or they are
// in two partitions, and that a proxy fence stands between a plain access and a later one by TMA or the tensor cores.
//
// It compares the clocks of partitions/, so its findings hold for every schedule in which each arrival on an mbarrier
// counts towards the same phase as it did in this run. It also names the waits of a program that has stalled.
#pragma once

#include "core/check.h"

namespace triton_san {

class Asynchrony : public Check {
public:
  void on_partitions_begin();
  void on_shared_access(Worker &worker, const SharedAccess &access);
  void on_partitions_stalled(Worker &worker, const std::vector<const Partition *> &waiting, i64 partitions);

  // Says that accesses through these origins may be out of order with others.
  void follow(const Launch &launch, const i64 *origins, i64 count);
  void on_admitted(const Event &event) {
    if (event.worker.partitions.is_active())
      check_global(event);
  }

private:
  struct Past {
    Stamp done, issued;
    i64 partition;
  };
  struct SharedPast : Past {
    SharedAccess access;
    bool has_raced = false; // then one wait is missing, and its buffer's reuse needs no finding too
  };
  struct Stretch : Past {
    u64 end;
    i64 origin;
  };
  using Stretches = std::map<u64, Stretch>; // by their first bytes; they don't overlap

  void check_shared(Worker &worker, const SharedAccess &access);
  void check_global(const Event &event);
  void compare(const Event &event, Block block, i64 origin, i64 other_site, const Stretches &stretches) const;

  // The last access of each site to each place. If an earlier one is unordered with something, so is that.
  std::vector<SharedPast> shared_;
  std::map<i64, Stretches> global_;
  std::vector<bool> followed_; // by origin, with the unknown one last
};

} // namespace triton_san
