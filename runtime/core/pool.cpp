#include "core/pool.h"

#include <csignal>
#include <pthread.h>

namespace triton_san {
namespace {

// Launches come in bursts, and waking a thread takes longer than a small one runs.
constexpr i64 kSpinNanoseconds = 200'000;
constexpr i64 kLongSleep = 3'600'000'000'000;

bool spin_while(const std::atomic<u32> &word, u32 value) {
  for (i64 deadline = nanoseconds() + kSpinNanoseconds; nanoseconds() < deadline;)
    for (int i = 0; i < 16; ++i) {
      if (word.load(std::memory_order_acquire) != value)
        return true;
      __builtin_ia32_pause();
    }
  return false;
}

} // namespace

void Pool::open(i64 helpers, void (*job)(i64)) {
  job_ = job;
  invited_ = helpers;
  inside_.store(kOpen);
  round_.fetch_add(1);
  wake_all(round_);
  for (pthread_t thread; started_ < helpers && pthread_create(&thread, nullptr, serve, this) == 0; ++started_)
    pthread_detach(thread);
}

bool Pool::close(i64 timeout_nanoseconds) {
  inside_.fetch_and(~kOpen);
  i64 deadline = nanoseconds() + timeout_nanoseconds;
  while (u32 inside = inside_.load()) {
    if (!spin_while(inside_, inside))
      sleep_while(inside_, inside, timeout_nanoseconds);
    if (nanoseconds() > deadline)
      return false;
  }
  return true;
}

void *Pool::serve(void *argument) {
  Pool &pool = *static_cast<Pool *>(argument);
  sigset_t interrupts;
  sigemptyset(&interrupts);
  sigaddset(&interrupts, SIGINT); // belongs to Python's thread
  pthread_sigmask(SIG_BLOCK, &interrupts, nullptr);
  const i64 number = pool.numbered_.fetch_add(1);
  for (;;) {
    u32 round = pool.round_.load();
    u32 inside = pool.inside_.load();
    while ((inside & kOpen) && !pool.inside_.compare_exchange_weak(inside, inside + 1)) {
    }
    if (inside & kOpen) {
      if (number < pool.invited_)
        pool.job_(number);
      if (pool.inside_.fetch_sub(1) == 1)
        wake_all(pool.inside_);
    }
    if (!spin_while(pool.round_, round))
      while (pool.round_.load() == round)
        sleep_while(pool.round_, round, kLongSleep);
  }
}

} // namespace triton_san
