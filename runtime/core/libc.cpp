// Sends the runtime's own copies straight to libc (the linker's --wrap names these functions). The
// sanitizers' interceptors would check again what has just been checked, at several times the cost.
#include <cstddef>
#include <dlfcn.h>

namespace {

void *(*real_memmove)(void *, const void *, std::size_t);
void *(*real_memset)(void *, int, std::size_t);
int (*real_memcmp)(const void *, const void *, std::size_t);

__attribute__((constructor(101))) void find_libc() {
  void *libc = dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD);
  real_memmove = reinterpret_cast<decltype(real_memmove)>(dlsym(libc, "memmove"));
  real_memset = reinterpret_cast<decltype(real_memset)>(dlsym(libc, "memset"));
  real_memcmp = reinterpret_cast<decltype(real_memcmp)>(dlsym(libc, "memcmp"));
}

} // namespace

extern "C" {
void *__wrap_memcpy(void *to, const void *from, std::size_t size) { return real_memmove(to, from, size); }
void *__wrap_memmove(void *to, const void *from, std::size_t size) { return real_memmove(to, from, size); }
void *__wrap_memset(void *to, int byte, std::size_t size) { return real_memset(to, byte, size); }
int __wrap_memcmp(const void *a, const void *b, std::size_t size) { return real_memcmp(a, b, size); }
int __wrap_bcmp(const void *a, const void *b, std::size_t size) { return real_memcmp(a, b, size); }
}
