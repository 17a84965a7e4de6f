// Single-precision exponentials and logarithms on whole vectors, within 2 units in the last place.
#pragma once

#include "math/tuned_vector.h"

namespace triton_san {
namespace {

using Floats = Vector<float>;
using Integers = Vector<std::int32_t>;

constexpr float kLog2E = 1.44269504088896341f;
constexpr float kLn2 = 0.693147180559945309f;
constexpr float kLn2High = 0.693359375f; // has few bits, so that its multiples are exact
constexpr float kLn2Low = -2.12194440054690583e-4f;
// Adding this rounds a small number to an integer, which then stands in the low bits.
constexpr float kRounder = 12582912.f;

inline Floats all(float value) { return value - Floats{}; }

// NaN stays NaN.
inline Floats clamp(Floats x, float lowest, float highest) {
  x = all(lowest) > x ? all(lowest) : x;
  return all(highest) < x ? all(highest) : x;
}

// e^r times 2^n, for |r| <= ln(2)/2 and the integer n in the low bits of `rounded`.
inline Floats scaled_exponential(Floats r, Floats rounded) {
  Floats sum = all(1.f / 5040);
  sum = sum * r + 1.f / 720;
  sum = sum * r + 1.f / 120;
  sum = sum * r + 1.f / 24;
  sum = sum * r + 1.f / 6;
  sum = sum * r + 0.5f;
  sum = sum * r + 1.f;
  sum = sum * r + 1.f;
  // Two factors, so that results may be subnormal or infinite.
  const Integers n = Integers(rounded) - Integers(all(kRounder)), half = n >> 1;
  return sum * Floats((half + 127) << 23) * Floats((n - half + 127) << 23);
}

// Arguments that give zero are replaced first, because underflow is slow on many CPUs and masked
// lanes are often -inf.
inline Floats exponential(Floats x) {
  const Integers vanishes = x < -104.f;
  x = clamp(Floats(Integers(x) & ~vanishes), -104.f, 89.f);
  const Floats rounded = x * kLog2E + kRounder, n = rounded - kRounder;
  return Floats(Integers(scaled_exponential(x - n * kLn2High - n * kLn2Low, rounded)) & ~vanishes);
}

inline Floats exponential2(Floats x) {
  const Integers vanishes = x < -151.f;
  x = clamp(Floats(Integers(x) & ~vanishes), -151.f, 129.f);
  const Floats rounded = x + kRounder;
  return Floats(Integers(scaled_exponential((x - (rounded - kRounder)) * kLn2, rounded)) & ~vanishes);
}

// Splits x into 2^exponent * m with m near 1, and returns ln(m) by the series for atanh.
inline Floats split_logarithm(Floats x, Floats &exponent) {
  const Integers subnormal = x < 0x1p-126f;
  const Integers bits = Integers(subnormal ? x * 0x1p24f : x) - Integers(all(0.70710678f));
  exponent = __builtin_convertvector((bits >> 23) - (subnormal & 24), Floats);
  const Floats f = Floats((bits & 0x7fffff) + Integers(all(0.70710678f))) - 1.f;
  const Floats s = f / (f + 2.f), square = s * s;
  const Floats tail = square * (2.f / 3 + square * (2.f / 5 + square * (2.f / 7 + square * (2.f / 9))));
  return f - s * (f - tail);
}

inline Floats with_special_logarithms(Floats x, Floats result) {
  result = x == 0.f ? all(-__builtin_inff()) : result;
  result = x == __builtin_inff() ? x : result;
  return x >= 0.f ? result : all(__builtin_nanf(""));
}

inline Floats logarithm(Floats x) {
  Floats exponent;
  const Floats rest = split_logarithm(x, exponent);
  return with_special_logarithms(x, exponent * kLn2High + (exponent * kLn2Low + rest));
}

inline Floats logarithm2(Floats x) {
  Floats exponent;
  const Floats rest = split_logarithm(x, exponent);
  return with_special_logarithms(x, rest * kLog2E + exponent);
}

template <Floats (*Function)(Floats)> void map(i64 count, float *results, const float *operands) {
  constexpr i64 lanes = sizeof(Floats) / sizeof(float);
  i64 i = 0;
#pragma GCC unroll 2
  for (; i + lanes <= count; i += lanes)
    store(results + i, Function(load<Floats>(operands + i)));
  for (; i < count; ++i)
    results[i] = Function(all(operands[i]))[0];
}

} // namespace
} // namespace triton_san
