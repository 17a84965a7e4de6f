// Where the NaNs and infinities of a program that is being replayed were made; see analysis/specials.py.
#pragma once

#include "checks/floats.h"
#include "core/faults.h"

namespace triton_san {

// Stands beside each lane, and names the birth of its NaN or infinity. Where two meet in a lane, the greater is
// kept: that of the higher rank, and within a rank the earlier.
using Mark = u32;

// A loaded NaN outranks one that a zero failed to discard, since the lane would be a NaN without that mistake too.
enum class Rank : u32 { None, Overflow, Discarded, Loaded, Made };

inline Rank rank_of(Mark mark) { return Rank(mark >> 28); }

struct Operand {
  double value;
  Mark mark;
};

struct Birth {
  static constexpr int kMostOperands = 3;

  i64 site;
  i64 lane;
  FloatOpClass op_class;
  double result;
  int count; // of operands
  Operand operands[kMostOperands];
  Mark parent; // the overflow or the load that gave an operand
};

class Births {
public:
  void clear() { births_.clear(), latest_.clear(); }
  void release() { *this = {}; }

  // The mark of one lane of an operation's result.
  Mark derive(i64 site, i64 lane, FloatOpClass op_class, double result, const Operand *operands, int count);
  const Birth &of(Mark mark) const { return births_[~mark & 0xfffffff]; }
  // Gives the fields of Python's `_Birth`.
  Details describe(const Birth &birth) const;

private:
  Mark add(Rank rank, const Birth &birth);

  std::vector<Birth> births_;
  std::map<std::pair<i64, Rank>, Mark> latest_;
};

} // namespace triton_san
