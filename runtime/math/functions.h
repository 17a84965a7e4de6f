// The functions that kernels import by name and signature, such as "__nv_powf:f32,f32,f32".
//
// A signature lists the result's type and then the operands'. An elementwise function takes whole
// arrays, `void(i64 count, Result *, const Operand *...)`, so that it is tuned here once and a kernel
// spends no compile time on it.
#pragma once

#include "core/support.h"

#include <string>

namespace triton_san {

void define_function(const std::string &name, void *function);

template <class T> std::string type_name() {
  return (std::is_floating_point_v<T> ? "f" : "i") + std::to_string(8 * sizeof(T));
}

template <class Result, class... Operands> std::string signature() {
  return (type_name<Result>() + ... + ("," + type_name<Operands>()));
}

template <auto Scalar> struct Elementwise;

template <class Result, class... Operands, Result (*Scalar)(Operands...)> struct Elementwise<Scalar> {
  static void run(i64 count, Result *results, const Operands *...operands) {
    for (i64 i = 0; i < count; ++i)
      results[i] = Scalar(operands[i]...);
  }
  static std::string signature() { return triton_san::signature<Result, Operands...>(); }
};

// Defines the array form of a scalar function.
template <auto Scalar> void define(const std::string &name) {
  define_function(name + ":" + Elementwise<Scalar>::signature(), reinterpret_cast<void *>(&Elementwise<Scalar>::run));
}

// One for each file that defines functions.
void define_conversions();
void define_libdevice();
void define_tile_functions();

} // namespace triton_san
