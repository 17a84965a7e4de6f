// tl.dot as NVIDIA's tensor cores compute it.
//
// For each block of the depth, they align the exact products and the accumulator to the largest exponent among them,
// drop the bits that are too far below it, add exactly, and truncate the sum.
#pragma once

#include "math/tuned_dot.h"

#include <xmmintrin.h>

namespace triton_san {
namespace {

// Under rounding toward zero an overflow gives the largest float, and on a GPU an infinity.
inline void restore_infinities(const Product<float> &product) {
  for (i64 i = 0; i < product.m; ++i)
    for (i64 j = 0; j < product.n; ++j) {
      float sum = 0, &result = product.d[i * product.n + j];
      for (i64 depth = 0; depth < product.k; ++depth)
        sum += product.a[i * product.k + depth] * product.b[depth * product.n + j];
      if (__builtin_isinf(sum))
        result += sum;
      else if (__builtin_fabsf(result) == __FLT_MAX__)
        result *= 2;
    }
}

// Truncates each block's sum into the accumulator, but drops no bits of single products. This is as fast as a plain
// product, and errs in the card's direction.
inline void truncating_dot(float *d, const float *a, const float *b, const float *c, i64 batch, i64 m, i64 n, i64 k,
                           i64 block) {
  const unsigned outer = _mm_getcsr();
  for (i64 i = 0; i < batch; ++i) {
    const Product<float> product{d + i * m * n, a + i * m * k, b + i * k * n, c ? c + i * m * n : nullptr, m, n, k,
                                 block};
    _mm_setcsr((outer & ~_MM_EXCEPT_OVERFLOW) | _MM_ROUND_TOWARD_ZERO);
    multiply(product);
    const bool has_overflowed = _mm_getcsr() & _MM_EXCEPT_OVERFLOW;
    _mm_setcsr(outer);
    if (has_overflowed)
      restore_infinities(product);
  }
}

// The whole model, bit for bit, for factors of fp16 or fp8.
struct AlignedProduct : Product<float> {
  static constexpr int kLargestBlock = 32;

  i64 kept_bits;          // below the largest exponent
  float least_a, least_b; // the smallest normal number of each factor's format
  bool is_half;           // each sum is rounded to the nearest fp16
  i64 restart;            // after this many steps the sum is added to the result in fp32, and starts again; or 0

  // The power of two that the exponent field stands for. A zero takes no part in the alignment.
  template <class F, class I> static F power_of(F x, float least) {
    const F power = __builtin_bit_cast(F, __builtin_bit_cast(I, x) & 0x7f800000), floor = least - F{};
    return x == 0.f ? F{} : power < floor ? floor : power;
  }

  template <int Bytes, class F = Vector<float, Bytes>>
  F add_block(F total, const float *left, const F *right, const F *right_powers) const {
    using I = Vector<std::int32_t, Bytes>;
    using D = Vector<double, 2 * Bytes>;
    using L = Vector<i64, 2 * Bytes>;
    float left_powers[kLargestBlock];
    for (i64 i = 0; i < step; ++i)
      left_powers[i] = power_of<float, std::int32_t>(left[i], least_a);
    F largest = power_of<F, I>(total, is_half ? 0x1p-14f : 0), plain = total;
    largest = largest < 0x1p-100f ? 0x1p-100f - F{} : largest;
    for (i64 i = 0; i < step; ++i) {
      const F power = left_powers[i] * right_powers[i];
      largest = power > largest ? power : largest;
      plain += left[i] * right[i];
    }
    const I is_finite = plain - plain == 0.f;
    const F scale = float(1 << kept_bits) / largest;
    D sum = __builtin_convertvector(__builtin_convertvector(is_finite ? total * scale : F{}, I), D);
    for (i64 first = 0; first < step; first += 8) {
      I some{};
      for (i64 i = first; i < first + 8 && i < step; ++i)
        some += __builtin_convertvector(is_finite ? left[i] * right[i] * scale : F{}, I);
      sum += __builtin_convertvector(some, D);
    }
    sum /= __builtin_convertvector(scale, D);
    if (!is_half)
      return is_finite ? __builtin_convertvector(D(L(sum) & -(i64(1) << (52 - (kept_bits < 23 ? kept_bits : 23)))), F)
                       : plain;
    const D power = D(L(sum) & i64(0x7ff) << 52), rounder = (power < 0x1p-14 ? 0x1p-14 - D{} : power) * 0x1.8p42;
    const F rounded = __builtin_convertvector(sum + rounder - rounder, F);
    return is_finite ? (rounded * rounded > 65504.f * 65505.f ? rounded * __builtin_inff() : rounded) : plain;
  }

  template <int Bytes> void run() const {
    using F = Vector<float, Bytes>;
    constexpr i64 lanes = Bytes / sizeof(float), kRows = 64;
    if constexpr (lanes > 1)
      if (n < lanes)
        return run<Bytes / 2>();
    for (i64 top = 0; top < m; top += kRows)
      for (i64 column = 0; column < n; column += lanes) {
        const i64 rows = m - top < kRows ? m - top : kRows, corner = top * n + column;
        F results[kRows], parts[kRows], right[kLargestBlock], powers[kLargestBlock];
        F *const totals = restart ? parts : results;
        for (i64 i = 0; i < rows; ++i)
          results[i] = c ? load<F>(c + corner + i * n) : F{}, parts[i] = F{};
        for (i64 depth = 0; depth < k; depth += step) {
          for (i64 i = 0; i < step; ++i) {
            right[i] = load<F>(b + (depth + i) * n + column);
            powers[i] = power_of<F, Vector<std::int32_t, Bytes>>(right[i], least_b);
          }
          for (i64 i = 0; i < rows; ++i)
            totals[i] = add_block<Bytes>(totals[i], a + (top + i) * k + depth, right, powers);
          if (restart && ((depth + step) % restart == 0 || depth + step == k))
            for (i64 i = 0; i < rows; ++i)
              results[i] += parts[i], parts[i] = F{};
        }
        for (i64 i = 0; i < rows; ++i)
          store(d + corner + i * n, results[i]);
      }
  }
};

// The biases are those of the factors' formats.
inline void aligned_dot(float *d, const float *a, const float *b, const float *c, i64 batch, i64 m, i64 n, i64 k,
                        i64 block, i64 kept_bits, i64 a_bias, i64 b_bias, i64 is_half, i64 restart) {
  for (i64 i = 0; i < batch; ++i)
    AlignedProduct{{d + i * m * n, a + i * m * k, b + i * k * n, c ? c + i * m * n : nullptr, m, n, k, block},
                   kept_bits,
                   2.f / (1 << a_bias),
                   2.f / (1 << b_bias),
                   is_half != 0,
                   restart}
        .run<kVectorBytes>();
}

} // namespace
} // namespace triton_san
