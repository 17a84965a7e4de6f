// Single-precision exponentials, logarithms, tanh, erf, sines and cosines on whole vectors, within 2 units in the last
// place.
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

// The coefficients come lowest first. Those below are minimax fits, each good to a tenth of the last place.
template <class... Rest> Floats polynomial(Floats x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0)
    return all(first);
  else
    return polynomial(x, rest...) * x + first;
}

inline Floats magnitude(Floats x) { return Floats(Integers(x) & 0x7fffffff); }
inline Floats times_sign_of(Floats x, Floats value) { return Floats(Integers(value) ^ (Integers(x) & ~0x7fffffff)); }

inline Floats hyperbolic_tangent(Floats x) {
  const Floats a = clamp(magnitude(x), 0.f, 10.f), square = a * a;
  const Floats tail = polynomial(square, -0.333332807f, 0.133314416f, -0.0537396744f, 0.0206389446f, -0.00570481643f);
  return times_sign_of(x, a < 0.625f ? a + a * square * tail : 1.f - 2.f / (exponential(a + a) + 1.f));
}

inline Floats error_function(Floats x) {
  const Floats a = clamp(magnitude(x), 0.f, 4.f);
  const Floats tail = polynomial(a * a, 0.128379166f, -0.37612626f, 0.112835854f, -0.0268538091f, 0.00518832216f,
                                 -0.000801013957f, 7.85366428e-05f);
  const Floats log2_of_erfc = polynomial(a - 1.f, -2.66841674f, -3.80722427f, -1.2163626f, -0.0598728806f,
                                         0.0142696043f, -0.00263463752f, 0.000267736381f);
  return times_sign_of(x, a < 1.f ? a + a * tail : 1.f - exponential2(log2_of_erfc));
}

// The sine, or for one quarter turn more the cosine. Whole quarter turns are taken off in double precision.
template <int QuarterTurns> inline Floats sinusoid(Floats x) {
  using Doubles = Vector<double, 2 * kVectorBytes>;
  constexpr double kQuarterHigh = 0x1.921fb544p0, kQuarterLow = 0x1.0b4611a626331p-34;
  constexpr int lanes = sizeof(Floats) / sizeof(float);
  const Floats a = magnitude(x), rounded = a * float(1 / kQuarterHigh) + kRounder;
  const Doubles n = __builtin_convertvector(rounded - kRounder, Doubles);
  const Floats r =
      __builtin_convertvector(__builtin_convertvector(a, Doubles) - n * kQuarterHigh - n * kQuarterLow, Floats);
  const Floats square = r * r;
  const Floats sine = r + r * square * polynomial(square, -0.166666538f, 0.00833213329f, -0.000195114466f);
  const Floats cosine = polynomial(square, 1.f, -0.5f, 0.0416666195f, -0.00138866284f, 2.43785689e-05f);
  const Integers quadrant = Integers(rounded) + QuarterTurns;
  Floats result = times_sign_of(Floats(quadrant << 30), (quadrant & 1) != 0 ? cosine : sine);
  result = QuarterTurns ? result : times_sign_of(x, result);

  // Further out, the count of turns is too coarse for the polynomials' range.
  const Integers is_far = a > 0x1p16f;
  int any_is_far = 0;
  for (int lane = 0; lane < lanes; ++lane)
    any_is_far |= is_far[lane];
  for (int lane = 0; any_is_far && lane < lanes; ++lane)
    if (is_far[lane])
      result[lane] = QuarterTurns ? __builtin_cosf(x[lane]) : __builtin_sinf(x[lane]);
  return result;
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
