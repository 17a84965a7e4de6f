// Arithmetic and conversions in a chosen rounding mode. The CPU does the rounding, so they are exact by IEEE 754.
#include "math/formats.h"
#include "math/libdevice.h"

#include <cfenv>

namespace triton_san {
namespace {

template <int Mode, class Result, class... Operands, class Lambda>
void define_rounded(const std::string &name, Lambda lambda) {
  // A call through a volatile pointer keeps the compiler from moving arithmetic across the change of mode.
  static const volatile auto plain = array_form<Result, Operands...>(lambda);
  define_array(
      "__nv_" + name, +[](i64 count, Result *results, const Operands *...operands) {
        const int before = std::fegetround();
        std::fesetround(Mode);
        plain(count, results, operands...);
        std::fesetround(before);
      });
}

template <int Mode, class T> void define_arithmetic(const std::string &prefix, const std::string &suffix) {
  define_rounded<Mode, T, T, T>(prefix + "add" + suffix, [](T x, T y) { return x + y; });
  define_rounded<Mode, T, T, T>(prefix + "sub" + suffix, [](T x, T y) { return x - y; });
  define_rounded<Mode, T, T, T>(prefix + "mul" + suffix, [](T x, T y) { return x * y; });
  define_rounded<Mode, T, T, T>(prefix + "div" + suffix, [](T x, T y) { return x / y; });
  define_rounded<Mode, T, T>(prefix + "rcp" + suffix, [](T x) { return 1 / x; });
  define_rounded<Mode, T, T>(prefix + "sqrt" + suffix, [](T x) { return std::sqrt(x); });
  define_rounded<Mode, T, T, T, T>((sizeof(T) == 4 ? "fmaf" : "fma") + suffix,
                                   [](T x, T y, T z) { return std::fma(x, y, z); });
}

template <int Mode, class T> T round_to_whole(T x) {
  return Mode == FE_UPWARD       ? std::ceil(x)
         : Mode == FE_DOWNWARD   ? std::floor(x)
         : Mode == FE_TOWARDZERO ? std::trunc(x)
                                 : std::rint(x);
}

template <int Mode, class T, class Integer>
void define_conversion(const std::string &real, const std::string &integer, const std::string &suffix) {
  define_nv<Integer, T>(real + "2" + integer + suffix, [](T x) { return saturate<Integer>(round_to_whole<Mode>(x)); });
  // A long double holds any integer. The compiler's own sequences for unsigned ones assume rounding to nearest.
  define_rounded<Mode, T, Integer>(integer + "2" + real + suffix, [](Integer x) {
    const volatile long double exact = x;
    return T(exact);
  });
}

template <int Mode, class T> void define_conversions_of(const std::string &real, const std::string &suffix) {
  define_conversion<Mode, T, i32>(real, "int", suffix);
  define_conversion<Mode, T, u32>(real, "uint", suffix);
  define_conversion<Mode, T, i64>(real, "ll", suffix);
  define_conversion<Mode, T, u64>(real, "ull", suffix);
}

template <int Mode> void define_mode(const std::string &suffix) {
  define_arithmetic<Mode, float>("f", suffix);
  define_arithmetic<Mode, double>("d", suffix);
  define_conversions_of<Mode, float>("float", suffix);
  define_conversions_of<Mode, double>("double", suffix);
  define_rounded<Mode, float, double>("double2float" + suffix, [](double x) { return float(x); });
}

constexpr FloatFormat kE2M3{2, 3, 1, Specials::OnlyFinite, true};
constexpr FloatFormat kE3M2{3, 2, 3, Specials::OnlyFinite, true};

template <class Bits, const FloatFormat &Format, Rounding Mode> void define_narrowing(const std::string &name) {
  const auto narrow = [](double x) { return encode(Format, x, Mode); };
  define_array(name, array_form<Bits, float>(narrow));
  define_array(name, array_form<Bits, double>(narrow));
}

} // namespace

void define_rounded_functions() {
  define_mode<FE_TONEAREST>("_rn");
  define_mode<FE_TOWARDZERO>("_rz");
  define_mode<FE_UPWARD>("_ru");
  define_mode<FE_DOWNWARD>("_rd");
  // No float has a reciprocal root so near a tie that the two roundings in double precision matter.
  define_nv<float, float>("frsqrt_rn", [](double x) { return 1 / std::sqrt(x); });

  // Only PTX's cvt asks for these.
  define_narrowing<std::uint16_t, kHalf, Rounding::Up>("to_f16_ru");
  define_narrowing<std::uint16_t, kHalf, Rounding::Down>("to_f16_rd");
  define_narrowing<std::uint16_t, kBrainFloat, Rounding::Up>("to_bf16_ru");
  define_narrowing<std::uint16_t, kBrainFloat, Rounding::Down>("to_bf16_rd");
  define_narrowing<u8, kE2M1, Rounding::Nearest>("to_f4E2M1FN");
  define_narrowing<u8, kE2M3, Rounding::Nearest>("to_f6E2M3FN");
  define_narrowing<u8, kE3M2, Rounding::Nearest>("to_f6E3M2FN");
  define_array("from_f6E2M3FN", array_form<float, u8>([](u8 bits) { return decode(kE2M3, bits); }));
  define_array("from_f6E3M2FN", array_form<float, u8>([](u8 bits) { return decode(kE3M2, bits); }));
}

} // namespace triton_san
