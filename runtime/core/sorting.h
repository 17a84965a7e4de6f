// Sorts what is mostly in order already, as are the addresses that one program after another touches.
#pragma once

#include <algorithm>
#include <vector>

namespace triton_san {

// A merge sort that moves only the part where two halves interleave. The standard library's always move everything.
template <class T, class Less> void sort_nearly_sorted(T *first, T *last, Less less, std::vector<T> &spare) {
  constexpr std::ptrdiff_t kFew = 32;
  if (std::is_sorted(first, last, less))
    return;
  if (last - first <= kFew)
    return std::sort(first, last, less);
  T *middle = first + (last - first) / 2;
  sort_nearly_sorted(first, middle, less, spare);
  sort_nearly_sorted(middle, last, less, spare);
  first = std::upper_bound(first, middle, *middle, less);
  spare.assign(first, middle);
  for (auto left = spare.begin(); left != spare.end();)
    *first++ = middle != last && less(*middle, *left) ? *middle++ : *left++;
}

template <class T, class Less> void sort_nearly_sorted(std::vector<T> &items, Less less) {
  std::vector<T> spare;
  sort_nearly_sorted(items.data(), items.data() + items.size(), less, spare);
}

} // namespace triton_san
