// Vectors of the width that this build of tuned.cpp targets.
//
// Everything here has internal linkage and uses no library templates: the linker must never pick one
// level's copy of a function for another.
#pragma once

#include "abi.h"

namespace triton_san {
namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T, int Bytes = kVectorBytes> struct VectorOf {
  typedef T type __attribute__((vector_size(Bytes)));
};
template <class T, int Bytes = kVectorBytes> using Vector = typename VectorOf<T, Bytes>::type;

template <class V> V load(const void *from) {
  V vector;
  __builtin_memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class V> void store(void *to, V vector) { __builtin_memcpy(to, &vector, sizeof vector); }

} // namespace
} // namespace triton_san
