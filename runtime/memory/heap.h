// Judges addresses that belong to no argument, by asking the sanitizer's allocator and the kernel.
#pragma once

#include "memory/tensor.h"

namespace triton_san {

// The process's mapped memory, read once in a launch, if at all.
class Mappings {
public:
  bool allow(u64 address, i64 size, bool writes);
  void clear() { regions_.clear(); }

private:
  struct Region {
    Block block;
    bool writable;
  };
  SpinLock lock_;
  std::vector<Region> regions_;
};

// ASan can be asked only about addresses that have a shadow.
bool has_asan_shadow(u64 address, i64 size);
// The live allocation that holds `address`, or an empty block.
Block allocation_at(u64 address);

// Whether bytes that lie in no one live allocation may be touched, as a file's or a stack's may.
bool is_addressable(Mappings &mappings, u64 address, i64 size, bool writes);

} // namespace triton_san
