// Threads that last from launch to launch.
#pragma once

#include "core/support.h"

namespace triton_san {

class Pool {
public:
  // Invites up to `helpers` threads to call job(number). One that wakes late stays out.
  void open(i64 helpers, void (*job)(i64));
  // Lets no more in, and waits for those inside. False if the time ran out first.
  bool close(i64 timeout_nanoseconds);

private:
  static void *serve(void *pool);

  static constexpr u32 kOpen = 1u << 31;
  std::atomic<u32> round_{0};
  std::atomic<u32> inside_{0}; // kOpen, plus the threads at work
  std::atomic<i64> numbered_{0};
  void (*job_)(i64) = nullptr;
  i64 invited_ = 0;
  i64 started_ = 0;
};

} // namespace triton_san
