// The floating-point functions of libdevice that libm has, or that are a short formula away from it.
#include "math/libdevice.h"

namespace triton_san {
namespace {

constexpr long double kPi = 3.14159265358979323846264338327950288L;

template <class T> T sine_of_half_turns(T x) {
  T rest = std::remainder(x, T(2));
  if (std::fabs(rest) > T(0.5))
    rest = std::copysign(T(1), rest) - rest;
  return rest == 0 ? std::copysign(T(0), x) : T(std::sin(Wide<T>(kPi) * rest));
}

template <class T> T cosine_of_half_turns(T x) {
  return std::sin(Wide<T>(kPi) * (Wide<T>(0.5) - std::fabs(std::remainder(x, T(2)))));
}

// As with hypot, an infinite side outweighs a NaN.
template <class... Sides> auto length(Sides... sides) {
  const auto root = std::sqrt((... + (wide(sides) * sides)));
  return (... || std::isinf(sides)) ? INFINITY : root;
}

void define_powers() {
  define_unary("exp", [](auto x) { return std::exp(x); });
  define_unary("exp2", [](auto x) { return std::exp2(x); });
  define_unary("exp10", [](double x) { return ::exp10(x); });
  define_unary("expm1", [](auto x) { return std::expm1(x); });
  define_unary("log", [](auto x) { return std::log(x); });
  define_unary("log2", [](auto x) { return std::log2(x); });
  define_unary("log10", [](double x) { return std::log10(x); });
  define_unary("log1p", [](auto x) { return std::log1p(x); });
  define_unary("cbrt", [](auto x) { return std::cbrt(wide(x)); });
  define_unary("rcbrt", [](auto x) { return 1 / std::cbrt(wide(x)); });
  define_binary("pow", [](auto x, auto y) { return std::pow(x, y); });
  // Unlike pow, it is NaN for a negative base and for 0^0.
  define_nv<float, float, float>("fast_powf", [](double x, double y) { return std::exp2(y * std::log2(x)); });
  define_real<Real, Real, i32>("powi", [](double x, double n) { return std::pow(x, n); });

  const auto norm = [](auto... sides) { return length(sides...); };
  const auto reciprocal_norm = [](auto... sides) { return 1 / length(sides...); };
  define_binary("hypot", norm);
  define_binary("rhypot", reciprocal_norm);
  define_real<Real, Real, Real, Real>("norm3d", norm);
  define_real<Real, Real, Real, Real>("rnorm3d", reciprocal_norm);
  define_real<Real, Real, Real, Real, Real>("norm4d", norm);
  define_real<Real, Real, Real, Real, Real>("rnorm4d", reciprocal_norm);

  // The seed of a division: it reads and gives only the high word of a double, and flushes subnormals.
  define_nv<double, double>("rcp64h", [](double x) {
    const auto high_word = [](double value) {
      const u64 bits = read_as<u64>(&value) >> 32 << 32;
      return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0., value) : read_as<double>(&bits);
    };
    return high_word(1 / high_word(x));
  });
}

void define_angles() {
  define_unary("sin", [](auto x) { return std::sin(x); });
  define_unary("cos", [](auto x) { return std::cos(x); });
  define_unary("tan", [](auto x) { return std::tan(x); });
  define_unary("sinpi", [](auto x) { return sine_of_half_turns(x); });
  define_unary("cospi", [](auto x) { return cosine_of_half_turns(x); });
  define_unary("asin", [](auto x) { return std::asin(x); });
  define_unary("acos", [](auto x) { return std::acos(x); });
  define_unary("atan", [](auto x) { return std::atan(x); });
  define_binary("atan2", [](auto y, auto x) { return std::atan2(y, x); });
  define_unary("sinh", [](auto x) { return std::sinh(x); });
  define_unary("cosh", [](auto x) { return std::cosh(x); });
  define_unary("tanh", [](auto x) { return std::tanh(x); });
  define_unary("asinh", [](auto x) { return std::asinh(x); });
  define_unary("acosh", [](auto x) { return std::acosh(x); });
  define_unary("atanh", [](auto x) { return std::atanh(x); });
}

void define_exact_functions() {
  define_unary("floor", [](auto x) { return std::floor(x); });
  define_unary("ceil", [](auto x) { return std::ceil(x); });
  define_unary("trunc", [](auto x) { return std::trunc(x); });
  define_unary("round", [](auto x) { return std::round(x); });
  define_unary("rint", [](auto x) { return std::rint(x); });
  define_unary("nearbyint", [](auto x) { return std::rint(x); });
  define_real<i64, Real>("llrint", [](auto x) { return saturate<i64>(std::rint(x)); });
  define_real<i64, Real>("llround", [](auto x) { return saturate<i64>(std::round(x)); });
  define_nv<float, float>("saturatef", [](float x) { return x > 0 ? std::fmin(x, 1.f) : 0.f; });

  define_real<Real, Real, Real, Real>("fma", [](auto x, auto y, auto z) { return std::fma(x, y, z); });
  define_binary("fmod", [](auto x, auto y) { return std::fmod(x, y); });
  define_binary("remainder", [](auto x, auto y) { return std::remainder(x, y); });
  define_binary("fdim", [](auto x, auto y) { return std::fdim(x, y); });
  define_binary("copysign", [](auto x, auto y) { return std::copysign(x, y); });
  define_binary("nextafter", [](auto x, auto y) { return std::nextafter(x, y); });

  for (const char *name : {"ldexp", "scalbn"})
    define_real<Real, Real, i32>(name, [](auto x, i32 n) { return std::scalbn(x, n); });
  define_unary("logb", [](auto x) { return std::logb(x); });
  define_real<i32, Real>("ilogb", [](auto x) { return std::ilogb(x); });
}

template <class T> void define_classification(const std::string &suffix, const std::string &finite) {
  define_nv<i32, T>("isnan" + suffix, [](T x) { return std::isnan(x); });
  define_nv<i32, T>("isinf" + suffix, [](T x) { return std::isinf(x); });
  define_nv<i32, T>("signbit" + suffix, [](T x) { return std::signbit(x); });
  define_nv<i32, T>(finite, [](T x) { return std::isfinite(x); });
}

} // namespace

void define_libdevice() {
  define_powers();
  define_angles();
  define_exact_functions();
  define_classification<float>("f", "finitef");
  define_classification<double>("d", "isfinited");
  define_integer_functions();
  define_rounded_functions();
  define_special_functions();
}

} // namespace triton_san
