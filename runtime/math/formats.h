// Floating-point formats that the CPU may have no instructions for, converted in software.
#pragma once

#include "core/support.h"

#include <cmath>

namespace triton_san {

enum class Rounding { Nearest, TowardZero, Up, Down };

enum class Specials {
  Ieee,         // infinities and NaNs fill the top exponent
  OneNan,       // no infinity; all ones is NaN
  NegativeZero, // no infinity; the pattern of -0 is NaN
  OnlyFinite,
};

struct FloatFormat {
  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;
  bool saturates; // a conversion to it gives the largest finite value instead of overflowing

  constexpr u64 sign() const { return u64(1) << (exponent_bits + mantissa_bits); }
  constexpr u64 infinity() const { return sign() - (u64(1) << mantissa_bits); }
  constexpr u64 nan() const { return specials == Specials::NegativeZero ? sign() : sign() - 1; }
  constexpr u64 largest() const {
    return specials == Specials::Ieee ? infinity() - 1 : specials == Specials::OneNan ? sign() - 2 : sign() - 1;
  }
};

constexpr FloatFormat kSingle{8, 23, 127, Specials::Ieee, false};
constexpr FloatFormat kHalf{5, 10, 15, Specials::Ieee, false};
constexpr FloatFormat kBrainFloat{8, 7, 127, Specials::Ieee, false};
constexpr FloatFormat kE5M2{5, 2, 15, Specials::Ieee, true};
constexpr FloatFormat kE4M3{4, 3, 7, Specials::OneNan, true};
constexpr FloatFormat kE5M2Fnuz{5, 2, 16, Specials::NegativeZero, true};
constexpr FloatFormat kE4M3Fnuz{4, 3, 8, Specials::NegativeZero, true};
constexpr FloatFormat kE2M1{2, 1, 1, Specials::OnlyFinite, true};

inline double power_of_two(int exponent) {
  const u64 bits = u64(exponent + 1023) << 52;
  return read_as<double>(&bits);
}

inline double decode(const FloatFormat &format, u64 bits) {
  const u64 magnitude = bits & (format.sign() - 1);
  if (format.specials == Specials::NegativeZero && bits == format.sign())
    return NAN;
  const u64 one = u64(1) << format.mantissa_bits;
  const int exponent = magnitude >> format.mantissa_bits;
  double value = double((magnitude & (one - 1)) + (exponent ? one : 0)) *
                 power_of_two((exponent ? exponent : 1) - format.bias - format.mantissa_bits);
  if (magnitude > format.largest())
    value = format.specials == Specials::Ieee && magnitude == format.infinity() ? INFINITY : NAN;
  return bits & format.sign() ? -value : value;
}

inline u64 encode(const FloatFormat &format, double value, Rounding rounding = Rounding::Nearest) {
  if (value != value)
    return format.nan();
  const u64 bits = read_as<u64>(&value);
  const bool negative = bits >> 63;
  const int exponent = int(bits >> 52 & 0x7ff) - 1023 + format.bias;
  const u64 mantissa = (bits & ((u64(1) << 52) - 1)) | (value != 0 ? u64(1) << 52 : 0);
  const int lost = 52 - format.mantissa_bits + (exponent < 1 ? 1 - exponent : 0);
  const int shift = lost < 60 ? lost : 60;
  const u64 rest = mantissa & ((u64(1) << shift) - 1), half = u64(1) << (shift - 1);
  // The hidden bit, and a carry from rounding, both add into the exponent.
  u64 magnitude = (mantissa >> shift) + (u64(exponent < 1 ? 0 : exponent - 1) << format.mantissa_bits);
  const bool away = rounding == (negative ? Rounding::Down : Rounding::Up);
  magnitude += rounding == Rounding::Nearest ? rest + magnitude % 2 > half : away && rest;
  if (magnitude > format.largest()) {
    const bool overflows = !format.saturates && (rounding == Rounding::Nearest || away || std::isinf(value));
    magnitude = overflows ? format.infinity() : format.largest();
  }
  return magnitude | (negative && (magnitude || format.specials != Specials::NegativeZero) ? format.sign() : 0);
}

} // namespace triton_san
