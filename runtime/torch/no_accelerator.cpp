// Keeps torch's C++ away from the CUDA driver while torch.compile traces a program with fake CUDA tensors.

#include <dlfcn.h>

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <optional>

constexpr int kBeforeMethods = 2; // words of a virtual table

namespace c10 {
enum class DeviceType : int8_t { CPU, CUDA };
}

// This library is loaded before torch, whose own calls of the next three functions then bind to it.

// A CUDA build would ask cuDNN and the driver which of their kernels to use. It gets the hooks of a CPU build, which
// are those of the base class.
namespace at::detail {

const void *getCUDAHooks() {
  static void **const hooks =
      static_cast<void **>(dlsym(dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD), "_ZTVN2at18CUDAHooksInterfaceE")) +
      kBeforeMethods;
  return &hooks;
}

} // namespace at::detail

// For an accelerator's tensors, the autograd engine would ask the driver about streams.
namespace at::accelerator {

// One is required where the program has asked for it, as with `device=0`.
std::optional<c10::DeviceType> getAccelerator(bool required) {
  return required ? std::optional(c10::DeviceType::CUDA) : std::nullopt;
}

bool isAccelerator(c10::DeviceType) { return false; }

} // namespace at::accelerator

namespace {

struct Device {
  c10::DeviceType type;
  int8_t index;
};

Device first_cuda_device() { return {c10::DeviceType::CUDA, 0}; }

} // namespace

// Torch switches to a tensor's device through a guard, and CUDA's is absent or needs the driver. In its place goes a
// copy of the CPU's, which does nothing, with another `getDevice`. `guards` is c10::impl::device_guard_impl_registry.
extern "C" void triton_san_set_cuda_guard(void ***guards[]) {
  constexpr int kGetDevice = 2, kMostMethods = 48;
  static void *table[kBeforeMethods + kMostMethods];
  static void **guard = table + kBeforeMethods;
  std::copy_n(*guards[int(c10::DeviceType::CPU)] - kBeforeMethods, std::size(table), table);
  guard[kGetDevice] = reinterpret_cast<void *>(first_cuda_device);
  guards[int(c10::DeviceType::CUDA)] = &guard;
}
