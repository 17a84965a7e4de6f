// The parts of compiler-rt's interface that the runtime calls. They are weak, since a process has
// ASan, TSan or neither preloaded.
#pragma once

#include <cstddef>

#pragma GCC visibility push(default)
extern "C" {
[[gnu::weak]] const void *__sanitizer_get_allocated_begin(const void *address);
[[gnu::weak]] std::size_t __sanitizer_get_allocated_size(const void *begin);

[[gnu::weak]] void *__asan_region_is_poisoned(void *begin, std::size_t size);
[[gnu::weak]] void __asan_get_shadow_mapping(std::size_t *scale, std::size_t *offset);
[[gnu::weak]] void __asan_report_error(void *pc, void *bp, void *sp, void *address, int writes, std::size_t size,
                                       unsigned experiment);

[[gnu::weak]] void *__tsan_get_current_fiber();
[[gnu::weak]] void *__tsan_create_fiber(unsigned flags);
[[gnu::weak]] void __tsan_destroy_fiber(void *fiber);
[[gnu::weak]] void __tsan_switch_to_fiber(void *fiber, unsigned flags);
[[gnu::weak]] void __tsan_set_fiber_name(void *fiber, const char *name);
[[gnu::weak]] void __tsan_acquire(void *address);
[[gnu::weak]] void __tsan_release(void *address);
[[gnu::weak]] void __tsan_read_range_pc(void *address, std::size_t size, void *pc);
[[gnu::weak]] void __tsan_write_range_pc(void *address, std::size_t size, void *pc);
}
#pragma GCC visibility pop

namespace triton_san {

constexpr unsigned kSwitchWithoutOrdering = 1;

} // namespace triton_san
