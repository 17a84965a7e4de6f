#include "memory/heap.h"

#include "core/sanitizers.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <mutex>

namespace triton_san {
namespace {

constexpr u64 kEndOfUserMemory = 1ull << 47;

// TSan keeps small allocations in one aligned terabyte.
bool is_in_tsan_heap(u64 address) {
  static const u64 sample = reinterpret_cast<u64>(std::malloc(1));
  return address >> 40 == sample >> 40;
}

} // namespace

bool Mappings::allow(u64 address, i64 size, bool writes) {
  std::lock_guard<SpinLock> guard(lock_);
  if (regions_.empty()) {
    if (std::FILE *maps = std::fopen("/proc/self/maps", "re")) {
      Block block;
      char rights[5];
      while (std::fscanf(maps, "%" SCNx64 "-%" SCNx64 " %4s%*[^\n]", &block.begin, &block.end, rights) == 3)
        if (rights[0] == 'r')
          regions_.push_back({block, rights[1] == 'w'});
      std::fclose(maps);
    }
  }
  auto region = std::partition_point(regions_.begin(), regions_.end(),
                                     [&](const Region &candidate) { return candidate.block.end <= address; });
  return region != regions_.end() && region->block.holds(address, size) && (region->writable || !writes);
}

bool has_asan_shadow(u64 address, i64 size) {
  std::size_t scale, offset;
  __asan_get_shadow_mapping(&scale, &offset);
  return Block{0, offset}.holds(address, size) ||
         Block{offset + (kEndOfUserMemory >> scale), kEndOfUserMemory}.holds(address, size);
}

Block allocation_at(u64 address) {
  if (!__sanitizer_get_allocated_begin || address >= kEndOfUserMemory)
    return {};
  const void *begin = __sanitizer_get_allocated_begin(memory_at(address));
  if (!begin)
    return {};
  return {reinterpret_cast<u64>(begin), reinterpret_cast<u64>(begin) + __sanitizer_get_allocated_size(begin)};
}

bool is_addressable(Mappings &mappings, u64 address, i64 size, bool writes) {
  if (!mappings.allow(address, size, writes))
    return false;
  if (__asan_region_is_poisoned)
    return has_asan_shadow(address, size) && !__asan_region_is_poisoned(memory_at(address), size);
  return !(__tsan_acquire && is_in_tsan_heap(address));
}

} // namespace triton_san
