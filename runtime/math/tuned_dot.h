// tl.dot: d = a @ b + c on row-major tiles, with a block of d held in registers.
#pragma once

#include "math/tuned_vector.h"

namespace triton_san {
namespace {

template <class T> struct Product {
  T *d;
  const T *a, *b, *c; // c may be null, or d itself
  i64 m, n, k;
  i64 step = 0; // if set, this many products are summed apart and then added to the result

  template <class V, int Rows, int Vectors>
  __attribute__((always_inline)) void add_products(V (&sums)[Rows][Vectors], const T *left, const T *right,
                                                   i64 count) const {
    constexpr int lanes = sizeof(V) / sizeof(T);
#pragma GCC unroll 2
    for (i64 depth = 0; depth < count; ++depth, right += n) {
      V factors[Vectors];
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j)
        factors[j] = load<V>(right + j * lanes);
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i)
#pragma GCC unroll 4
        for (int j = 0; j < Vectors; ++j)
          sums[i][j] += left[i * k + depth] * factors[j];
    }
  }

  template <int Rows, int Vectors, int Bytes> void block(i64 row, i64 column) const {
    using V = Vector<T, Bytes>;
    constexpr int lanes = Bytes / sizeof(T);
    const Product self = *this; // a copy, which no store can change
    const i64 corner = row * n + column, count = step ? step : k;
    const T *total = c;
    for (i64 depth = 0; depth < self.k; depth += count, total = self.d) {
      const T *const start = self.step ? nullptr : total, *const added = self.step ? total : nullptr;
      V sums[Rows][Vectors];
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i)
#pragma GCC unroll 4
        for (int j = 0; j < Vectors; ++j)
          sums[i][j] = start ? load<V>(start + corner + i * self.n + j * lanes) : V{};
      self.add_products(sums, self.a + row * self.k + depth, self.b + depth * self.n + column, count);
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i)
#pragma GCC unroll 4
        for (int j = 0; j < Vectors; ++j) {
          const i64 place = corner + i * self.n + j * lanes;
          store(self.d + place, added ? sums[i][j] + load<V>(added + place) : sums[i][j]);
        }
    }
  }

  template <int Rows, int Vectors, int Bytes> void rows_from(i64 &row) const {
    for (; row + Rows <= m; row += Rows)
      for (i64 column = 0; column < n; column += Vectors * Bytes / sizeof(T))
        block<Rows, Vectors, Bytes>(row, column);
  }

  // Takes the widest block that a row can fill. Sizes are powers of two, so it fills a row exactly.
  template <int Vectors, int Bytes> void run() const {
    if constexpr (Vectors * Bytes > sizeof(T)) {
      if (n * i64(sizeof(T)) < Vectors * Bytes)
        return run<(Vectors > 1 ? Vectors / 2 : 1), (Vectors > 1 ? Bytes : Bytes / 2)>();
    }
    i64 row = 0;
    if constexpr (Vectors > 1)
      rows_from<6, Vectors, Bytes>(row);
    rows_from<4, Vectors, Bytes>(row);
    if constexpr (Vectors > 1)
      rows_from<2, Vectors, Bytes>(row);
    rows_from<1, Vectors, Bytes>(row);
  }
};

// Never inlined, so that its arithmetic stays between the changes of rounding mode around a call.
template <class T> __attribute__((noinline)) void multiply(const Product<T> &product) {
  constexpr int widest = kVectorBytes == 64 ? 4 : 2; // six rows of these nearly fill the registers
  product.template run<widest, kVectorBytes>();
}

template <class T> void dot(T *d, const T *a, const T *b, const T *c, i64 batch, i64 m, i64 n, i64 k) {
  for (i64 i = 0; i < batch; ++i)
    multiply(Product<T>{d + i * m * n, a + i * m * k, b + i * k * n, c ? c + i * m * n : nullptr, m, n, k});
}

} // namespace
} // namespace triton_san
