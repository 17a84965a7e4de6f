// The approximate instructions of NVIDIA's special function unit. All of them flush subnormals to zero.
//
// The reciprocal and the roots equal an H100's bit for bit. The power of two is only as accurate as the card's.
#pragma once

#include "math/sfu_tables.h"
#include "math/tuned_math.h"

#include <immintrin.h>

namespace triton_san {
namespace {

inline Integers look_up(const int (&table)[128], Integers segment) {
#if defined(__AVX512F__)
  const auto among_32 = [&](int first) {
    return Integers(
        _mm512_permutex2var_epi32(load<__m512i>(table + first), __m512i(segment), load<__m512i>(table + first + 16)));
  };
  const Integers low = (segment & 32) == 0, lower = low ? among_32(0) : among_32(32);
  return (segment & 64) == 0 ? lower : low ? among_32(64) : among_32(96);
#else
  Integers found;
  for (unsigned lane = 0; lane < sizeof found / sizeof(int); ++lane)
    found[lane] = table[segment[lane]];
  return found;
#endif
}

// The hardware's square of 17 bits, which leaves out the partial products below 2^19.
inline Integers short_square(Integers x) {
  const Integers high = x >> 9, low = x & 511;
  Integers square = high * high >> 1;
#pragma GCC unroll 8
  for (int bit = 1; bit < 8; ++bit)
    square = (high & 1 << bit) != 0 ? square + (low >> (9 - bit)) : square;
  return square;
}

// (constant + slope * x + curve * x^2) >> 17, in steps that stay within 32 bits.
inline Integers parabola(const Parabolas &table, Integers segment, Integers x) {
  const Integers both = look_up(table.slope_and_curve, segment), slope = both >> 14,
                 curve = ((both & 0x3fff) ^ 0x2000) - 0x2000;
  const Integers small = look_up(table.fraction, segment) + slope * (x & 255) + curve * short_square(x);
  return look_up(table.whole, segment) + ((slope * (x >> 8) + (small >> 8)) >> 9);
}

inline Floats approximate_reciprocal(Floats x) {
  const Floats a = magnitude(x);
  const Integers mantissa = Integers(a) & 0x7fffff;
  const Integers digits = mantissa == 0 ? 1 << 24 : parabola(kRcp, mantissa >> 16, (mantissa & 0xffff) << 1);
  const Floats result = Floats((252 << 23) - (Integers(a) & 0x7f800000) + digits);
  return x != x ? x : times_sign_of(x, a < 0x1p-126f ? all(__builtin_inff()) : a > 0x1p126f ? all(0) : result);
}

// The segments of a root span two octaves.
template <bool Inverted> Floats approximate_root(Floats x) {
  const Floats a = magnitude(x);
  const Integers from_one = Integers(a) - (127 << 23), half_exponent = (from_one >> 24) * (1 << 23);
  const Integers place = from_one & 0xffffff, found = parabola(Inverted ? kRsqrt : kSqrt, place >> 17, place & 0x1ffff);
  const Integers digits = place == 0 ? 1 << (23 + Inverted) : found;
  Floats result = Floats(Inverted ? (125 << 23) - half_exponent + digits : (126 << 23) + half_exponent + digits);
  result = x == __builtin_inff() ? all(Inverted ? 0 : __builtin_inff()) : result;
  result = x >= 0.f ? result : all(__builtin_nanf(""));
  return a < 0x1p-126f ? times_sign_of(x, all(Inverted ? __builtin_inff() : 0)) : result;
}

inline Floats flushed_exponential2(Floats x) { return exponential2(x < -126.f ? all(-__builtin_inff()) : x); }

// The rounded product costs up to 63 units in the last place.
inline Floats approximate_exponential(Floats x) {
  Floats power = x * kLog2E;
  asm("" : "+v"(power)); // keeps the product from being fused
  return exponential2(power);
}

} // namespace
} // namespace triton_san
