#include "footprint/record.h"

#include <numeric>

namespace triton_san {

Details Record::describe(u64 byte) const {
  Details details;
  details.add("site", site).add("origin", origin).add("program", moment.program).add("node", moment.node);
  details.add("address", start_of_element_at(byte)).add("lane", lane_at(byte));
  if (has_values())
    details.add("value", read_word(value_at(byte), 0, size));
  return details;
}

u64 find_difference(const Record &a, const Record &b, u64 begin, u64 end) {
  const u64 start = a.start_of_element_at(begin);
  if (a.size != b.size || start != b.start_of_element_at(begin))
    return begin;
  const u8 *left = a.value_at(begin), *right = b.value_at(begin);
  const u64 bytes = a.start_of_element_at(end - 1) + a.size - start;
  if (std::memcmp(left, right, bytes) == 0)
    return end;
  return std::max(begin, start + (std::mismatch(left, left + bytes, right).first - left) / a.size * a.size);
}

u64 group_by_phase(Records::iterator first, Records::iterator last) {
  u64 stride = 0;
  for (auto record = first; record != last; ++record) {
    if ((*record)->size != (*first)->size)
      return 0;
    if ((*record)->count > 1)
      stride = std::gcd(stride, (*record)->stride);
  }
  auto phase = [&](const Record *record) { return record->address % stride; };
  if (!stride || std::all_of(first, last, [&](auto *record) { return phase(record) == phase(*first); }))
    return 0;
  std::sort(first, last,
            [&](auto *a, auto *b) { return std::pair(phase(a), a->address) < std::pair(phase(b), b->address); });
  return stride;
}

} // namespace triton_san
