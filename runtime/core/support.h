// Small tools that the whole runtime uses.
#pragma once

#include "abi.h"

#include <atomic>
#include <cstring>
#include <type_traits>

// Builds a loop for AVX2 too, and picks at load time.
#define TRITON_SAN_VECTORIZED __attribute__((target_clones("avx2", "default")))

namespace triton_san {

template <class T> T read_as(const void *from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T> void write_as(void *to, T value) { std::memcpy(to, &value, sizeof value); }

inline u8 *memory_at(u64 address) { return reinterpret_cast<u8 *>(address); }

// Calls `body` with a zero of the unsigned type that has `size` bytes.
template <class Body> auto with_word(i64 size, Body body) {
  switch (size) {
  case 1:
    return body(u8{});
  case 2:
    return body(std::uint16_t{});
  case 4:
    return body(u32{});
  default:
    return body(u64{});
  }
}

inline u64 read_word(const void *words, i64 index, i64 size) {
  return with_word(
      size, [&](auto word) -> u64 { return read_as<decltype(word)>(static_cast<const u8 *>(words) + index * size); });
}

inline i64 sign_extend(u64 value, i64 bits) { return static_cast<i64>(value << (64 - bits)) >> (64 - bits); }
inline u64 zero_extend(u64 value, i64 bits) { return value << (64 - bits) >> (64 - bits); }

inline u64 mix(u64 hash, u64 value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ (hash >> 29);
}

// These bypass the sanitizers' interceptors: the runtime's own locks must cost little, and must not
// order anything in TSan's eyes.
i64 nanoseconds();
void sleep_while(const std::atomic<u32> &word, u32 value, i64 timeout_nanoseconds);
void wake_all(const std::atomic<u32> &word);

class SpinLock {
public:
  void lock() {
    if (held_.exchange(true, std::memory_order_acquire))
      wait();
  }
  void unlock() { held_.store(false, std::memory_order_release); }

private:
  void wait();
  std::atomic<bool> held_{false};
};

// Zeroed pages that cost nothing until they are touched.
class Pages {
public:
  Pages() = default;
  explicit Pages(std::size_t bytes);
  Pages(Pages &&other) noexcept;
  Pages &operator=(Pages &&other) noexcept;
  ~Pages();

  u8 *data() const { return data_; }
  std::size_t size() const { return size_; }

private:
  u8 *data_ = nullptr;
  std::size_t size_ = 0;
};

} // namespace triton_san
