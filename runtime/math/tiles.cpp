// Operations on whole tiles that need no code of the kernel's own.
#include "math/functions.h"

#include <vector>

namespace triton_san {
namespace {

// Values outside 0..bins-1 are not counted.
void histogram(i64 count, u32 *counts, const u32 *values, const u8 *mask, i64 bins) {
  std::memset(counts, 0, bins * sizeof *counts);
  for (i64 i = 0; i < count; ++i)
    if ((!mask || mask[i]) && values[i] < bins)
      ++counts[values[i]];
}

// The source is outer x extent x inner, and the result outer x taken x inner. Indices wrap, as on a GPU.
template <class Word>
void gather(Word *result, const Word *source, const u32 *indices, i64 outer, i64 extent, i64 taken, i64 inner) {
  for (i64 i = 0; i < outer; ++i, source += extent * inner)
    for (i64 j = 0; j < taken; ++j)
      for (i64 k = 0; k < inner; ++k)
        *result++ = source[(*indices++ & (extent - 1)) * inner + k];
}

// The taints of a product: a row of `a` or a column of `b` taints its row or column of the result,
// except at a depth where the other side is all clean zeros, as it is under a mask with other=0.
template <class Word>
void taint_dot(Word *result, const Word *a, const Word *b, const u8 *a_counts, const u8 *b_counts, i64 m, i64 n,
               i64 k) {
  std::vector<Word> columns(n), b_matters(k);
  for (i64 depth = 0; depth < k; ++depth) {
    Word any = 0;
    u8 counts = 0;
    for (i64 j = 0; j < n; ++j) {
      any |= b[depth * n + j];
      counts |= b_counts[depth * n + j];
    }
    b_matters[depth] = counts || any ? ~Word(0) : 0;
    bool a_matters = false;
    for (i64 i = 0; any && i < m && !a_matters; ++i)
      a_matters = a_counts[i * k + depth] || a[i * k + depth];
    for (i64 j = 0; a_matters && j < n; ++j)
      columns[j] |= b[depth * n + j];
  }
  for (i64 i = 0; i < m; ++i) {
    Word row = 0;
    for (i64 depth = 0; depth < k; ++depth)
      row |= a[i * k + depth] & b_matters[depth];
    for (i64 j = 0; j < n; ++j)
      result[i * n + j] = row | columns[j];
  }
}

template <class Word>
void taint_dots(Word *result, const Word *a, const Word *b, const u8 *a_counts, const u8 *b_counts, i64 batch, i64 m,
                i64 n, i64 k) {
  for (i64 i = 0; i < batch; ++i)
    taint_dot(result + i * m * n, a + i * m * k, b + i * k * n, a_counts + i * m * k, b_counts + i * k * n, m, n, k);
}

} // namespace

void define_tile_functions() {
  define_function("histogram", reinterpret_cast<void *>(&histogram));
  for (i64 size : {1, 2, 4, 8})
    with_word(size, [](auto word) {
      using Word = decltype(word);
      define_function("gather:" + type_name<Word>(), reinterpret_cast<void *>(&gather<Word>));
      define_function("taint_dot:" + type_name<Word>(), reinterpret_cast<void *>(&taint_dots<Word>));
    });
}

} // namespace triton_san
