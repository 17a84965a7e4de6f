// The error, gamma and Bessel functions of libdevice. Those that libm lacks are worked out in a wider type.
#include "math/libdevice.h"

namespace triton_san {
namespace {

constexpr long double kRootOfPi = 1.77245385090551602729816748334114518L;
constexpr long double kRootOfTwo = 1.41421356237309504880168872420969808L;

// Newton's method, which converges from one side for both functions that use it.
template <class T, class Step> T refine(T x, Step step) {
  const T close_enough = std::sqrt(std::numeric_limits<T>::epsilon());
  for (int round = 0; round < 16; ++round) {
    const T change = step(x);
    x += change;
    if (std::fabs(change) <= close_enough * std::fabs(x))
      break;
  }
  return x;
}

template <class T> T reciprocal_slope_of_erf(T x) { return T(kRootOfPi / 2) * std::exp(x * x); }

// For |y| <= 1/2.
template <class T> T central_inverse(T y) {
  return y == 0 ? y : refine(T(kRootOfPi / 2) * y, [y](T x) { return (y - std::erf(x)) * reciprocal_slope_of_erf(x); });
}

// The inverse of erfc for y <= 1/2. It solves for the logarithm, which is nearly a parabola.
template <class T> T tail_inverse(T y) {
  if (!(y > 0))
    return y == 0 ? INFINITY : NAN;
  return refine(std::sqrt(-std::log(y)), [y](T x) {
    const T tail = std::erfc(x);
    return std::log(tail / y) * tail * reciprocal_slope_of_erf(x);
  });
}

template <class T> T inverse_erf(T y) {
  return std::fabs(y) <= 0.5 ? central_inverse(y) : std::copysign(tail_inverse(1 - std::fabs(y)), y);
}

template <class T> T inverse_erfc(T y) { return y < 0.5 ? tail_inverse(y) : inverse_erf(1 - y); }

template <class T> T scaled_erfc(T x) {
  if (x < 16)
    return std::exp(x * x) * std::erfc(x);
  T sum = 1; // of the asymptotic series
  for (int k = 12; k > 0; --k)
    sum = 1 - sum * (2 * k - 1) / (2 * x * x);
  return sum / (x * T(kRootOfPi));
}

// The power series, whose terms all have one sign. Past 720 the result overflows even a double.
template <int Order, class T> T modified_bessel(T x) {
  if (std::fabs(x) > 720)
    return (Order ? x : 1) * T(INFINITY);
  T term = Order ? x / 2 : 1, sum = term;
  for (int k = 1; std::fabs(term) > std::fabs(sum) * std::numeric_limits<T>::epsilon(); ++k) {
    term *= x * x / (4 * k * (k + Order));
    sum += term;
  }
  return x == x ? sum : x;
}

} // namespace

void define_special_functions() {
  define_unary("erf", [](auto x) { return std::erf(x); });
  define_unary("erfc", [](double x) { return std::erfc(x); });
  define_unary("erfcx", [](auto x) { return scaled_erfc(wide(x)); });
  define_unary("erfinv", [](auto y) { return inverse_erf(wide(y)); });
  define_unary("erfcinv", [](auto y) { return inverse_erfc(wide(y)); });
  define_unary("normcdf", [](auto x) { return std::erfc(-x / Wide<decltype(x)>(kRootOfTwo)) / 2; });
  define_unary("normcdfinv", [](auto p) { return 0 - kRootOfTwo * inverse_erfc(2 * wide(p)); });

  define_unary("tgamma", [](auto x) { return std::tgamma(wide(x)); });
  // glibc's other name for lgamma. The sanitizers intercept that one, and TSan sees a race on the global `signgam`.
  define_unary("lgamma", [](double x) { return ::gamma(x); });

  define_unary("j0", [](double x) { return ::j0(x); });
  define_unary("j1", [](double x) { return ::j1(x); });
  define_unary("y0", [](double x) { return ::y0(x); });
  define_unary("y1", [](double x) { return ::y1(x); });
  define_real<Real, i32, Real>("jn", [](i32 n, double x) { return n < 0 ? NAN : ::jn(n, x); });
  define_real<Real, i32, Real>("yn", [](i32 n, double x) { return n < 0 ? NAN : ::yn(n, x); });
  define_unary("cyl_bessel_i0", [](auto x) { return modified_bessel<0>(wide(x)); });
  define_unary("cyl_bessel_i1", [](auto x) { return modified_bessel<1>(wide(x)); });
}

} // namespace triton_san
