#include "races/record.h"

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

} // namespace triton_san
