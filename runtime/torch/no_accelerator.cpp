// Keeps torch's C++ away from the CUDA driver while torch.compile traces a program with fake CUDA tensors.

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <optional>

namespace c10 {
enum class DeviceType : int8_t { CPU, CUDA };
}

// For an accelerator's tensors, the autograd engine asks the driver about streams. This library is loaded before torch,
// whose own calls of these two functions then bind to it.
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
  constexpr int kBeforeMethods = 2, kGetDevice = 2, kMostMethods = 48;
  static void *table[kBeforeMethods + kMostMethods];
  static void **guard = table + kBeforeMethods;
  std::copy_n(*guards[int(c10::DeviceType::CPU)] - kBeforeMethods, std::size(table), table);
  guard[kGetDevice] = reinterpret_cast<void *>(first_cuda_device);
  guards[int(c10::DeviceType::CUDA)] = &guard;
}
