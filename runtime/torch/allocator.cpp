// Torch's CPU allocator, aligned as CUDA's is, and with the pages of freed tensors used again.
//
// A sanitizer maps fresh pages for each large allocation, and their faults take many times as long as an elementwise
// operator. Its addresses must stay its own, so that it can tell which memory is freed. So only the pages move: from a
// freed tensor to a pool, and from there under a new one.

#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <mutex>

namespace {

constexpr size_t kAlignment = 512, kPage = 4096;
constexpr size_t kSmallest = 256 << 10, kLargest = 256 << 20;
constexpr size_t kHugeFrom = 4 << 20;
constexpr int kMostSpans = 256, kShareOfMemory = 32;
constexpr int kMostLive = 4096; // a move splits a mapping in three, and a process may have only 65,530
constexpr int kKeepSource = 4;  // MREMAP_DONTUNMAP. Before Linux 5.7 it fails, and nothing is pooled

struct Span {
  char *begin;
  size_t bytes;
};

// The whole pages of an allocation, or none if it is not of a size that is pooled.
Span pages_of(void *memory, size_t bytes) {
  if (bytes < kSmallest || bytes >= kLargest)
    return {};
  const size_t before = -uintptr_t(memory) % kPage;
  return {static_cast<char *>(memory) + before, (bytes - before) / kPage * kPage};
}

class PagePool {
public:
  void lend(Span target) {
    const std::lock_guard guard(lock);
    Span *best = nullptr;
    for (Span *span = spans_; span < spans_ + count_; ++span)
      if (span->bytes + kPage >= target.bytes && span->bytes / 2 < target.bytes &&
          (!best || span->bytes <= best->bytes))
        best = span;
    if (++live_ > kMostLive)
      return;
    if (best) {
      const Span taken = remove(best);
      const size_t bytes = std::min(taken.bytes, target.bytes);
      if (taken.bytes > bytes)
        munmap(taken.begin + bytes, taken.bytes - bytes);
      if (mremap(taken.begin, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, target.begin) == target.begin)
        return;
      munmap(taken.begin, bytes);
      // A move that fails may have unmapped its target.
      if (mmap(target.begin, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
          MAP_FAILED)
        abort();
    }
    if (target.bytes >= kHugeFrom)
      madvise(target.begin, target.bytes, MADV_HUGEPAGE);
  }

  void take_back(Span source) {
    static const size_t most_bytes = size_t(sysconf(_SC_PHYS_PAGES)) * kPage / kShareOfMemory;
    const std::lock_guard guard(lock);
    if (live_-- > kMostLive || source.bytes > most_bytes)
      return;
    void *const moved = mremap(source.begin, source.bytes, source.bytes, MREMAP_MAYMOVE | kKeepSource, nullptr);
    if (moved == MAP_FAILED)
      return;
    while (count_ == kMostSpans || bytes_ + source.bytes > most_bytes) {
      const Span oldest = remove(spans_);
      munmap(oldest.begin, oldest.bytes);
    }
    spans_[count_++] = {static_cast<char *>(moved), source.bytes};
    bytes_ += source.bytes;
  }

  std::mutex lock;

private:
  Span remove(Span *span) {
    const Span removed = *span;
    std::copy(span + 1, spans_ + count_--, span);
    bytes_ -= removed.bytes;
    return removed;
  }

  Span spans_[kMostSpans] = {}; // the oldest first
  int count_ = 0, live_ = 0;
  size_t bytes_ = 0;
};

PagePool pool;

[[gnu::constructor]] void hold_the_pool_across_forks() {
  pthread_atfork([] { pool.lock.lock(); }, [] { pool.lock.unlock(); }, [] { pool.lock.unlock(); });
}

} // namespace

// This library is loaded before torch, whose own calls of these then bind to it.
namespace c10 {

// Torch's own function takes the cases that need its errors.
void *alloc_cpu(size_t bytes) {
  static const auto stock =
      reinterpret_cast<void *(*)(size_t)>(dlsym(dlopen("libc10.so", RTLD_LAZY | RTLD_NOLOAD), "_ZN3c109alloc_cpuEm"));
  void *memory = nullptr;
  if (ptrdiff_t(bytes) <= 0 || posix_memalign(&memory, kAlignment, bytes) != 0)
    return stock(bytes);
  if (const Span pages = pages_of(memory, bytes); pages.bytes)
    pool.lend(pages);
  return memory;
}

void free_cpu(void *memory) {
  if (const Span pages = pages_of(memory, memory ? malloc_usable_size(memory) : 0); pages.bytes)
    pool.take_back(pages);
  free(memory);
}

} // namespace c10
