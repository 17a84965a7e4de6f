// Finds NaNs and infinities in tiles of any float type.
#pragma once

#include "math/formats.h"

namespace triton_san {

inline const FloatFormat &format_of(FloatType type) {
  static constexpr FloatFormat kDouble{11, 52, 1023, Specials::Ieee, false};
  static constexpr FloatFormat kFormats[] = {kDouble, kSingle, kHalf, kBrainFloat, kE5M2, kE4M3, kE5M2Fnuz, kE4M3Fnuz};
  return kFormats[i64(type) - i64(FloatType::F64)];
}

struct FloatTile {
  FloatType type;
  const void *lanes;

  i64 size() const { return (format_of(type).exponent_bits + format_of(type).mantissa_bits + 1) / 8; }

  double operator[](i64 lane) const {
    if (type == FloatType::F32)
      return static_cast<const float *>(lanes)[lane];
    if (type == FloatType::F64)
      return static_cast<const double *>(lanes)[lane];
    return decode(format_of(type), read_word(lanes, lane, size()));
  }

  // Whether some of the lanes is a NaN or an infinity.
  bool has_special(i64 first, i64 count) const;
  // Whether some lane is one, or is large enough to carry a sum past the largest number.
  bool may_overflow_a_sum(i64 count) const;
  // The nearest number that the type holds.
  double round(double value) const;
};

} // namespace triton_san
