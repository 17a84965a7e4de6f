// The libdevice functions that Triton's own math operations use.
#include "math/functions.h"

#include <cmath>

namespace triton_san {
namespace {

template <class T> T sine(T x) { return std::sin(x); }
template <class T> T cosine(T x) { return std::cos(x); }
template <class T> T error_function(T x) { return std::erf(x); }
template <class T> T exponential(T x) { return std::exp(x); }
template <class T> T exponential2(T x) { return std::exp2(x); }
template <class T> T logarithm(T x) { return std::log(x); }
template <class T> T logarithm2(T x) { return std::log2(x); }
template <class T> T modulus(T x, T y) { return std::fmod(x, y); }
template <class T> T round_down(T x) { return std::floor(x); }
template <class T> T round_up(T x) { return std::ceil(x); }
template <class T> T fused(T x, T y, T z) { return std::fma(x, y, z); }

template <class T> void define_for(const std::string &suffix) {
  define<sine<T>>("__nv_sin" + suffix);
  define<cosine<T>>("__nv_cos" + suffix);
  define<error_function<T>>("__nv_erf" + suffix);
  define<exponential<T>>("__nv_exp" + suffix);
  define<exponential2<T>>("__nv_exp2" + suffix);
  define<logarithm<T>>("__nv_log" + suffix);
  define<logarithm2<T>>("__nv_log2" + suffix);
  define<round_down<T>>("__nv_floor" + suffix);
  define<round_up<T>>("__nv_ceil" + suffix);
  define<fused<T>>("__nv_fma" + suffix);
  define<modulus<T>>("__nv_fmod" + suffix);
}

} // namespace

void define_libdevice() {
  define_for<float>("f");
  define_for<double>("");
}

} // namespace triton_san
