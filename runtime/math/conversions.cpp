// Conversions to and from the narrow floating-point formats, which kernels hold as integers.
#include "math/formats.h"
#include "math/functions.h"

#include <array>

namespace triton_san {
namespace {

template <const FloatFormat &Format>
using Bits =
    std::conditional_t<(Format.sign() < 256), u8, std::conditional_t<(Format.sign() < 65536), std::uint16_t, float>>;

template <const FloatFormat &Format> float widen(Bits<Format> bits) {
  if constexpr (sizeof bits == 1) {
    static const auto table = [] {
      std::array<float, 256> values;
      for (u64 i = 0; i < values.size(); ++i)
        values[i] = decode(Format, i);
      return values;
    }();
    return table[bits];
  }
  return decode(Format, bits);
}

// Flattened, so that the format's constants fold into `encode`.
template <const FloatFormat &Format, Rounding Mode, class Wide> [[gnu::flatten]] Bits<Format> narrow(Wide value) {
  const u64 bits = encode(Format, value, Mode);
  return read_as<Bits<Format>>(&bits);
}

// The sum, rounded to odd, so that rounding it again to a much shorter format rounds only once.
double add_to_odd(double a, double b) {
  const double sum = a + b, from_b = sum - a, error = (a - (sum - from_b)) + (b - from_b);
  u64 bits = read_as<u64>(&sum);
  if (std::isfinite(sum) && error != 0 && bits % 2 == 0)
    bits += (error > 0) == (sum > 0) ? 1 : -1;
  return read_as<double>(&bits);
}

template <const FloatFormat &Format> Bits<Format> fused(Bits<Format> a, Bits<Format> b, Bits<Format> c) {
  return encode(Format, add_to_odd(decode(Format, a) * decode(Format, b), decode(Format, c)));
}

template <const FloatFormat &Format, class Integer> Bits<Format> from_integer(Integer value) {
  const Integer low = value & 0xffffffff;
  return encode(Format, add_to_odd(value - low, low));
}

template <const FloatFormat &Format> void define_narrowing(const std::string &name) {
  define<narrow<Format, Rounding::Nearest, double>>("to_" + name);
  define<narrow<Format, Rounding::Nearest, float>>("to_" + name);
  define<narrow<Format, Rounding::TowardZero, double>>("to_" + name + "_rz");
  define<narrow<Format, Rounding::TowardZero, float>>("to_" + name + "_rz");
}

template <const FloatFormat &Format> void define_format(const std::string &name) {
  define_narrowing<Format>(name);
  define<widen<Format>>("from_" + name);
  define<fused<Format>>("fma_" + name);
  define<from_integer<Format, i64>>("signed_to_" + name);
  define<from_integer<Format, u64>>("unsigned_to_" + name);
}

// A power of two in the microscaling format, in which 255 is NaN.
float from_scale(u8 bits) { return bits == 255 ? NAN : power_of_two(bits - 127); }

} // namespace

void define_conversions() {
  define_narrowing<kSingle>("f32");
  define_format<kHalf>("f16");
  define_format<kBrainFloat>("bf16");
  define_format<kE5M2>("f8E5M2");
  define_format<kE4M3>("f8E4M3FN");
  define_format<kE5M2Fnuz>("f8E5M2FNUZ");
  define_format<kE4M3Fnuz>("f8E4M3FNUZ");
  define<widen<kE2M1>>("from_f4E2M1FN");
  define<from_scale>("from_f8E8M0FNU");
}

} // namespace triton_san
