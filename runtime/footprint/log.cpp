#include "footprint/log.h"

#include <algorithm>
#include <mutex>
#include <sys/mman.h>

namespace triton_san {
namespace {

constexpr std::size_t kChunkBytes = 4 << 20;
constexpr std::size_t kFirstChunkBytes = 64 << 10; // a launch may have thousands of waiting programs

// Fresh pages cost more than filling them does, so some are kept from launch to launch.
class SpareChunks {
public:
  Pages take() {
    std::lock_guard<SpinLock> guard(lock_);
    if (chunks_.empty()) {
      Pages chunk(kChunkBytes);
      madvise(chunk.data(), chunk.size(), MADV_HUGEPAGE);
      return chunk;
    }
    Pages chunk = std::move(chunks_.back());
    chunks_.pop_back();
    return chunk;
  }
  void give(Pages chunk) {
    if (chunk.size() != kChunkBytes)
      return;
    std::lock_guard<SpinLock> guard(lock_);
    // The kernel takes these back when it needs memory. Until then a like launch needn't wait for new ones.
    if (chunks_.size() >= kKept)
      madvise(chunk.data(), chunk.size(), MADV_FREE);
    chunks_.push_back(std::move(chunk));
  }
  void drop_surplus() { chunks_.resize(std::min(chunks_.size(), kKept)); }

private:
  static constexpr std::size_t kKept = 10;
  SpinLock lock_;
  std::vector<Pages> chunks_;
};

SpareChunks &spare_chunks = *new SpareChunks;

} // namespace

void Log::drop_unused() { spare_chunks.drop_surplus(); }

u8 *Log::allocate(std::size_t bytes) {
  bytes = (bytes + 7) & -8;
  if (chunks_.empty() || used_ + bytes > chunks_.back().size()) {
    const bool small = chunks_.empty() && bytes <= kFirstChunkBytes;
    chunks_.push_back(small ? Pages(kFirstChunkBytes) : bytes > kChunkBytes ? Pages(bytes) : spare_chunks.take());
    used_ = 0;
  }
  used_ += bytes;
  return chunks_.back().data() + used_ - bytes;
}

void Log::clear() {
  for (; !chunks_.empty() && chunks_.back().size() != kFirstChunkBytes; chunks_.pop_back())
    spare_chunks.give(std::move(chunks_.back()));
  used_ = 0;
}

} // namespace triton_san
