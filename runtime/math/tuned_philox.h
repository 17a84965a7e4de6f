// The random numbers of torch's CUDA kernels: Philox4x32-10, with one subsequence for each thread.
#pragma once

#include "math/tuned_math.h"

namespace triton_san {
namespace {

using Words = Vector<u32>;

enum class Draw : i64 { Words, Uniform, Normal };

inline void multiply_wide(Words x, u32 factor, Words &high, Words &low) {
  using Pairs = Vector<u64>;
  constexpr u64 kLow = 0xffffffff;
  const Pairs even = (Pairs(x) & kLow) * factor, odd = (Pairs(x) >> 32) * factor;
  high = Words(even >> 32 | (odd & ~kLow));
  low = Words((even & kLow) | odd << 32);
}

inline void philox_block(Words (&x)[4], u64 seed) {
  u32 first_key = seed, second_key = seed >> 32;
#pragma GCC unroll 10
  for (int round = 0; round < 10; ++round, first_key += 0x9e3779b9, second_key += 0xbb67ae85) {
    Words high[2], low[2];
    multiply_wide(x[0], 0xd2511f53, high[0], low[0]);
    multiply_wide(x[2], 0xcd9e8d57, high[1], low[1]);
    x[0] = high[1] ^ x[1] ^ first_key, x[1] = low[1];
    x[2] = high[0] ^ x[3] ^ second_key, x[3] = low[0];
  }
}

// Above 0, and at most `most`.
inline Floats fraction_of(Words word, float most) {
  return __builtin_convertvector(word, Floats) * (most * 0x1p-32f) + most * 0x1p-33f;
}

// In round r, word j of thread t makes element (4r + j) * threads + t. `threads` is a multiple of 16. A uniform or a
// normal number is multiplied by `scale`, and `shift` is added.
inline void philox(u32 *results, i64 count, i64 threads, u64 seed, u64 offset, Draw draw, float scale, float shift) {
  constexpr i64 lanes = sizeof(Words) / sizeof(u32);
  Words steps;
  for (int lane = 0; lane < lanes; ++lane)
    steps[lane] = lane;
  u64 counter = offset / 4;
  for (i64 first = 0; first < count; first += 4 * threads, ++counter)
    for (i64 thread = 0; thread < threads && first + thread < count; thread += lanes) {
      Words x[4] = {Words{} + u32(counter), Words{} + u32(counter >> 32), steps + u32(thread), Words{}};
      philox_block(x, seed);
      for (int j = 0; j < 4 && first + j * threads + thread < count; ++j) {
        if (draw == Draw::Uniform)
          x[j] = Words(fraction_of(x[j], 1) * scale + shift);
        if (draw == Draw::Normal && j % 2 == 0) {
          const Floats radius = __builtin_elementwise_sqrt(-2.f * logarithm(fraction_of(x[j], 1)));
          const Floats angle = fraction_of(x[j + 1], 6.2831855f);
          x[j] = Words(sinusoid<0>(angle) * radius * scale + shift);
          x[j + 1] = Words(sinusoid<1>(angle) * radius * scale + shift);
        }
        const i64 place = first + j * threads + thread;
        if (place + lanes <= count)
          store(results + place, x[j]);
        else
          for (i64 lane = 0; place + lane < count; ++lane)
            results[place + lane] = x[j][lane];
      }
    }
}

} // namespace
} // namespace triton_san
