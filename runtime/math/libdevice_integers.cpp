// The functions of libdevice that work on integers and bits.
#include "math/libdevice.h"

namespace triton_san {
namespace {

template <class Word> void define_bit_functions(const std::string &suffix) {
  constexpr int bits = 8 * sizeof(Word);
  define_nv<i32, Word>("clz" + suffix, [](Word x) { return x ? __builtin_clzll(x) - (64 - bits) : bits; });
  define_nv<i32, Word>("popc" + suffix, [](Word x) { return __builtin_popcountll(x); });
  define_nv<i32, Word>("ffs" + suffix, [](Word x) { return __builtin_ffsll(x); });
  define_nv<Word, Word>("brev" + suffix, [](Word x) {
    Word reversed = 0;
    for (int bit = 0; bit < bits; ++bit)
      reversed = reversed << 1 | (x >> bit & 1);
    return reversed;
  });
}

// `T` is a 32-bit type; the operands are widened to 64 bits as its sign says.
template <class T> void define_arithmetic(const std::string &prefix) {
  constexpr auto low_24 = [](u32 x) { return std::is_signed_v<T> ? sign_extend(x, 24) : i64(zero_extend(x, 24)); };
  define_nv<T, T, T>(prefix + "mulhi", [](i64 x, i64 y) { return u64(x) * u64(y) >> 32; });
  define_nv<T, T, T>(prefix + "mul24", [low_24](T x, T y) { return low_24(x) * low_24(y); });
  define_nv<T, T, T>(prefix + "hadd", [](i64 x, i64 y) { return (x + y) >> 1; });
  define_nv<T, T, T>(prefix + "rhadd", [](i64 x, i64 y) { return (x + y + 1) >> 1; });
  define_nv<T, T, T, u32>(prefix + "sad", [](i64 x, i64 y, u32 z) { return (x > y ? x - y : y - x) + z; });
}

u32 permute_bytes(u32 low, u32 high, u32 selectors) {
  const u64 bytes = u64(high) << 32 | low;
  u32 result = 0;
  for (int i = 0; i < 4; ++i)
    result |= u32(u8(bytes >> 8 * (selectors >> 4 * i & 7))) << 8 * i;
  return result;
}

} // namespace

void define_integer_functions() {
  define_bit_functions<u32>("");
  define_bit_functions<u64>("ll");
  define_arithmetic<i32>("");
  define_arithmetic<u32>("u");
  define_nv<i64, i64, i64>("mul64hi", [](__int128 x, __int128 y) { return x * y >> 64; });
  define_nv<u64, u64, u64>("umul64hi", [](unsigned __int128 x, unsigned __int128 y) { return x * y >> 64; });
  define<permute_bytes>("__nv_byte_perm");

  define_nv<u32, double>("double2loint", [](double x) { return read_as<u64>(&x); });
  define_nv<u32, double>("double2hiint", [](double x) { return read_as<u64>(&x) >> 32; });
  define_nv<double, u32, u32>("hiloint2double", [](u64 high, u64 low) {
    const u64 bits = high << 32 | low;
    return read_as<double>(&bits);
  });
}

} // namespace triton_san
