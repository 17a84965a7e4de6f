#include "core/support.h"

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <utility>

namespace triton_san {

i64 nanoseconds() {
  timespec now;
  timespec_get(&now, TIME_UTC);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

void sleep_while(const std::atomic<u32> &word, u32 value, i64 timeout_nanoseconds) {
  timespec timeout{timeout_nanoseconds / 1'000'000'000, timeout_nanoseconds % 1'000'000'000};
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, &timeout, nullptr, 0);
}

void wake_all(const std::atomic<u32> &word) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

void SpinLock::wait() {
  for (int tries = 0; held_.load(std::memory_order_relaxed) || held_.exchange(true, std::memory_order_acquire);
       ++tries) {
    if (tries < 1000)
      __builtin_ia32_pause();
    else
      syscall(SYS_sched_yield);
  }
}

// TSan's interceptor would split its shadow's mapping each time, and the kernel allows only so many.
Pages::Pages(std::size_t bytes) : size_(bytes) {
  void *pages = memory_at(
      syscall(SYS_mmap, nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  if (pages == MAP_FAILED) {
    std::fprintf(stderr, "triton-san: out of memory: could not map %zu bytes for a launch\n", bytes);
    std::abort();
  }
  data_ = static_cast<u8 *>(pages);
}

Pages::Pages(Pages &&other) noexcept { *this = std::move(other); }

Pages &Pages::operator=(Pages &&other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  return *this;
}

Pages::~Pages() {
  if (data_)
    syscall(SYS_munmap, data_, size_);
}

} // namespace triton_san
