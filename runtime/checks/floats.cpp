#include "checks/floats.h"

namespace triton_san {
namespace {

// Adding `carries` to the magnitudes in a word sets the sign's place in those that are too large.
TRITON_SAN_VECTORIZED bool any_carries(const u8 *bytes, i64 count, u64 signs, u64 carries) {
  u64 sums = 0, rest = 0;
#pragma GCC unroll 4
  for (i64 word = 0; word < count / 8; ++word)
    sums |= (read_as<u64>(bytes + 8 * word) & ~signs) + carries;
  for (i64 byte = count & -8; byte < count; ++byte)
    rest |= u64(bytes[byte]) << 8 * (byte % 8);
  return (sums | ((rest & ~signs) + carries)) & signs;
}

// `limit` is the bits of a positive number.
bool any_exceeds(const FloatTile &tile, i64 first, i64 count, u64 limit) {
  const u64 sign = format_of(tile.type).sign();
  const i64 size = tile.size();
  const u64 in_each_lane = size == 8 ? 1 : size == 4 ? 0x100000001 : size == 2 ? 0x1000100010001 : 0x101010101010101;
  return any_carries(static_cast<const u8 *>(tile.lanes) + first * size, count * size, sign * in_each_lane,
                     (sign - 1 - limit) * in_each_lane);
}

} // namespace

bool FloatTile::has_special(i64 first, i64 count) const {
  const FloatFormat &format = format_of(type);
  if (format.specials == Specials::NegativeZero)
    return std::memchr(static_cast<const u8 *>(lanes) + first, format.nan(), count);
  return any_exceeds(*this, first, count, format.largest());
}

bool FloatTile::may_overflow_a_sum(i64 count) const {
  const FloatFormat &format = format_of(type);
  const u64 half_of_the_last_step = format.infinity() - (u64(format.mantissa_bits + 2) << format.mantissa_bits);
  return any_exceeds(*this, 0, count, half_of_the_last_step - 1);
}

double FloatTile::round(double value) const {
  if (type == FloatType::F64 || type == FloatType::F32)
    return type == FloatType::F64 ? value : static_cast<float>(value);
  return decode(format_of(type), encode(format_of(type), value));
}

} // namespace triton_san
