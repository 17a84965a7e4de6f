// tl.dot: d = a @ b + c on row-major tiles, with a block of d held in registers.
#pragma once

#include "math/tuned_vector.h"

namespace triton_san {
namespace {

template <class T> struct Product {
  T *d;
  const T *a, *b, *c; // c may be null, or d itself
  i64 m, n, k;

  template <int Rows, int Vectors, int Bytes> void block(i64 row, i64 column) const {
    using V = Vector<T, Bytes>;
    constexpr int lanes = Bytes / sizeof(T);
    V sums[Rows][Vectors];
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i)
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j)
        sums[i][j] = c ? load<V>(c + (row + i) * n + column + j * lanes) : V{};
    const T *left = a + row * k, *right = b + column;
#pragma GCC unroll 2
    for (i64 depth = 0; depth < k; ++depth, right += n) {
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
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i)
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j)
        store(d + (row + i) * n + column + j * lanes, sums[i][j]);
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

template <class T> void dot(T *d, const T *a, const T *b, const T *c, i64 batch, i64 m, i64 n, i64 k) {
  constexpr int widest = kVectorBytes == 64 ? 4 : 2; // six rows of these nearly fill the registers
  for (i64 i = 0; i < batch; ++i)
    Product<T>{d + i * m * n, a + i * m * k, b + i * k * n, c ? c + i * m * n : nullptr, m, n, k}
        .template run<widest, kVectorBytes>();
}

} // namespace
} // namespace triton_san
