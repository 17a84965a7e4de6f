// What the files that define libdevice's functions share. Names are NVIDIA's; the lowering maps AMD's onto them.
#pragma once

#include "math/functions.h"

#include <cmath>
#include <limits>

namespace triton_san {

using i32 = std::int32_t;

// A type with enough spare precision and range that a formula worked out in it needs no further care.
template <class T> using Wide = std::conditional_t<std::is_same_v<T, float>, double, long double>;
template <class T> Wide<T> wide(T x) { return x; }

// The array form of a lambda that captures nothing.
template <class Result, class... Operands, class Lambda> auto array_form(Lambda lambda) {
  static const Lambda scalar = lambda;
  return +[](i64 count, Result *results, const Operands *...operands) {
    for (i64 i = 0; i < count; ++i)
      results[i] = static_cast<Result>(scalar(operands[i]...));
  };
}

template <class Result, class... Operands>
void define_array(const std::string &name, void (*function)(i64, Result *, const Operands *...)) {
  define_function(name + ":" + signature<Result, Operands...>(), reinterpret_cast<void *>(function));
}

template <class Result, class... Operands, class Lambda> void define_nv(const std::string &name, Lambda lambda) {
  define_array("__nv_" + name, array_form<Result, Operands...>(lambda));
}

// Stands for float in one definition and for double in the other.
struct Real;
template <class T, class Precision> using With = std::conditional_t<std::is_same_v<T, Real>, Precision, T>;

// Defines both `name`f and `name`.
template <class... Types, class Lambda> void define_real(const std::string &name, Lambda lambda) {
  define_nv<With<Types, float>...>(name + "f", lambda);
  define_nv<With<Types, double>...>(name, lambda);
}

template <class Lambda> void define_unary(const std::string &name, Lambda lambda) {
  define_real<Real, Real>(name, lambda);
}

template <class Lambda> void define_binary(const std::string &name, Lambda lambda) {
  define_real<Real, Real, Real>(name, lambda);
}

// Converts a whole number as PTX's cvt does: it saturates, and NaN gives 0, or the top bit if either side has 64 bits.
template <class Integer, class T> Integer saturate(T whole) {
  using Limits = std::numeric_limits<Integer>;
  if (whole != whole)
    return sizeof(T) == 8 || sizeof(Integer) == 8 ? Integer(u64(1) << (8 * sizeof(Integer) - 1)) : 0;
  return whole <= T(Limits::min()) ? Limits::min() : whole >= T(Limits::max()) ? Limits::max() : Integer(whole);
}

void define_integer_functions();
void define_rounded_functions();
void define_special_functions();

} // namespace triton_san
