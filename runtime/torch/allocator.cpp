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
#include <unordered_map>
#include <utility>
#include <vector>

namespace {

constexpr size_t kAlignment = 512, kPage = 4096;
constexpr size_t kSmallest = 256 << 10, kLargest = 1 << 30;
constexpr size_t kSmallestPiece = kSmallest / 2; // a smaller one isn't worth a move
constexpr size_t kHugeFrom = 4 << 20;
constexpr size_t kKeptForSure = 256 << 20; // the kernel may take back the rest of the pool when it needs memory
constexpr size_t kMostSpans = 256, kShareOfMemory = 8;
constexpr size_t kMostPieces = 16; // under one tensor
constexpr size_t kMostLent = 8192; // each piece is a mapping, and a process may have only 65,530
constexpr int kKeepSource = 4;     // MREMAP_DONTUNMAP. Before Linux 5.7 it fails, and nothing is pooled
constexpr int kMayDiscard = 8;     // MADV_FREE, which the headers of the wheel's old glibc lack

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

// Keeps the pages of freed tensors. A new tensor gets them before fresh ones, so they add little to a process's peak.
class PagePool {
public:
  void lend(Span target) {
    const std::lock_guard guard(lock);
    if (lent_ >= kMostLent)
      return;
    std::vector<Span> &pieces = pieces_[target.begin];
    while (target.bytes >= kSmallest && !spans_.empty() && pieces.size() < kMostPieces) {
      const Span taken = take(target.bytes);
      move(taken, target.begin);
      pieces.push_back({target.begin, taken.bytes});
      target = {target.begin + taken.bytes, target.bytes - taken.bytes};
    }
    if (target.bytes >= kHugeFrom)
      madvise(target.begin, target.bytes, MADV_HUGEPAGE);
    if (target.bytes >= kSmallestPiece)
      pieces.push_back(target);
    lent_ += pieces.size();
  }

  // Piece by piece, since one call can't move several mappings.
  void take_back(char *begin) {
    const std::lock_guard guard(lock);
    if (const auto entry = pieces_.extract(begin)) {
      lent_ -= entry.mapped().size();
      for (const Span piece : entry.mapped())
        keep(piece);
    }
  }

  void shrink_to(size_t spans, size_t bytes) {
    for (; spans_.size() > spans || bytes_ > bytes; spans_.erase(spans_.begin())) {
      munmap(spans_[0].begin, spans_[0].bytes);
      bytes_ -= spans_[0].bytes;
    }
  }

  std::mutex lock;

private:
  // Cuts `bytes` off the smallest span that has so many, or else takes the largest span whole.
  Span take(size_t bytes) {
    auto rank = [&](Span span) {
      return span.bytes >= bytes ? std::pair(0, span.bytes) : std::pair(1, bytes - span.bytes);
    };
    const auto best = std::min_element(spans_.begin(), spans_.end(), [&](Span a, Span b) { return rank(a) < rank(b); });
    const Span taken = {best->begin, std::min(best->bytes, bytes)};
    *best = {best->begin + taken.bytes, best->bytes - taken.bytes};
    bytes_ -= taken.bytes;
    if (best->bytes < kSmallestPiece) {
      if (best->bytes)
        munmap(best->begin, best->bytes);
      bytes_ -= best->bytes;
      spans_.erase(best);
    }
    return taken;
  }

  static void move(Span source, char *target) {
    if (mremap(source.begin, source.bytes, source.bytes, MREMAP_MAYMOVE | MREMAP_FIXED, target) == target)
      return;
    munmap(source.begin, source.bytes);
    // A move that fails may have unmapped its target.
    if (mmap(target, source.bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != target)
      abort();
  }

  void keep(Span piece) {
    static const size_t most_bytes = size_t(sysconf(_SC_PHYS_PAGES)) * kPage / kShareOfMemory;
    void *const moved = mremap(piece.begin, piece.bytes, piece.bytes, MREMAP_MAYMOVE | kKeepSource, nullptr);
    if (moved == MAP_FAILED)
      return;
    spans_.push_back({static_cast<char *>(moved), piece.bytes});
    bytes_ += piece.bytes;
    if (bytes_ > kKeptForSure)
      madvise(moved, piece.bytes, kMayDiscard);
    shrink_to(kMostSpans, most_bytes);
  }

  std::vector<Span> spans_;                              // the oldest first
  std::unordered_map<char *, std::vector<Span>> pieces_; // of each live tensor, by its first whole page
  size_t bytes_ = 0, lent_ = 0;
};

PagePool &pool = *new PagePool; // tensors are still freed after the destructors have run

// A fork would copy the pool's page tables, and each page when it is used.
[[gnu::constructor]] void empty_the_pool_before_forks() {
  auto prepare = [] {
    pool.lock.lock();
    pool.shrink_to(0, 0);
  };
  pthread_atfork(prepare, [] { pool.lock.unlock(); }, [] { pool.lock.unlock(); });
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
    pool.take_back(pages.begin);
  free(memory);
}

} // namespace c10
