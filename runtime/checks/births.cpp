#include "checks/births.h"

#include "core/events.h"

#include <algorithm>

namespace triton_san {
namespace {

// Past this many in a program, the lanes of one operation share a birth, and so the operands that are shown.
constexpr std::size_t kMostBirths = 1 << 18;

// The words that describe an operation, and its tiles: the result, and then each operand and its marks.
struct Followed {
  const i64 *words;
  const void *const *tiles;

  FloatOpClass op_class() const { return FloatOpClass(words[0]); }
  int count() const { return words[1]; }
  FloatTile result() const { return {FloatType(words[2]), tiles[0]}; }
  FloatTile tile(int operand) const { return {FloatType(words[3 + operand]), tiles[1 + 2 * operand]}; }
  Operand operand(int index, i64 lane) const {
    const Mark *marks = static_cast<const Mark *>(tiles[2 + 2 * index]);
    return {tile(index)[lane], marks ? marks[lane] : 0};
  }
  // Of a dot, whose operands are the two factors and the accumulator
  i64 rows() const { return words[6]; }
  i64 columns() const { return words[7]; }
  i64 depth() const { return words[8]; }
};

// Adds up one lane of a dot again, term by term.
Mark derive_dot(Births &births, i64 site, i64 lane, const Followed &dot) {
  const i64 row = lane / dot.columns(), batch = row / dot.rows();
  Operand sum = dot.operand(2, lane);
  if (rank_of(sum.mark) >= Rank::Loaded)
    return sum.mark;
  for (i64 step = 0; step < dot.depth() && rank_of(sum.mark) != Rank::Made; ++step) {
    const Operand factors[] = {dot.operand(0, row * dot.depth() + step),
                               dot.operand(1, (batch * dot.depth() + step) * dot.columns() + lane % dot.columns())};
    Operand terms[] = {sum, {factors[0].value * factors[1].value, 0}};
    terms[1].mark = births.derive(site, lane, FloatOpClass::Term, terms[1].value, factors, 2);
    sum.value = dot.tile(2).round(sum.value + terms[1].value);
    sum.mark = births.derive(site, lane, FloatOpClass::Sum, sum.value, terms, 2);
  }
  return births.derive(site, lane, FloatOpClass::Conversion, dot.result()[lane], &sum, 1);
}

} // namespace

Mark Births::add(Rank rank, const Birth &birth) {
  Mark *latest = births_.size() < kMostBirths ? nullptr : &latest_[{birth.site, rank}];
  if (latest && *latest)
    return *latest;
  const Mark mark = Mark(rank) << 28 | (~births_.size() & 0xfffffff);
  births_.push_back(birth);
  return latest ? *latest = mark : mark;
}

Mark Births::derive(i64 site, i64 lane, FloatOpClass op_class, double result, const Operand *operands, int count) {
  if (std::isfinite(result))
    return 0;
  const auto born = [&](Rank rank, Mark parent) {
    Birth birth{site, lane, op_class, result, std::min(count, Birth::kMostOperands), {}, parent};
    std::copy_n(operands, birth.count, birth.operands);
    return add(rank, birth);
  };
  const bool is_nan = std::isnan(result),
             multiplies = op_class == FloatOpClass::Product || op_class == FloatOpClass::Term;
  if (op_class == FloatOpClass::Load)
    return is_nan ? born(Rank::Loaded, 0) : 0;

  bool inherits = false;
  Mark inherited = 0, overflow = 0;
  for (int index = 0; index < count; ++index) {
    auto [value, mark] = operands[index];
    if (rank_of(mark) == Rank::Overflow && std::isinf(value))
      overflow = std::max(overflow, mark);
    if (!(is_nan ? std::isnan(value) : op_class == FloatOpClass::Choice ? value == result : std::isinf(value)))
      continue;
    inherits = true;
    if (multiplies && index < 2 && rank_of(mark) == Rank::Loaded && operands[1 - index].value == 0)
      mark = born(Rank::Discarded, mark);
    if (is_nan != (rank_of(mark) == Rank::Overflow)) // a mark that travelled with integers may be another lane's
      inherited = std::max(inherited, mark);
  }
  if (inherits || op_class == FloatOpClass::Choice)
    return inherited;
  if (is_nan)
    return born(Rank::Made, overflow);
  return op_class == FloatOpClass::Logarithm ? 0 : born(Rank::Overflow, 0);
}

Details Births::describe(const Birth &birth) const {
  std::vector<i64> operands;
  for (int index = 0; index < birth.count; ++index)
    operands.push_back(read_as<i64>(&birth.operands[index].value));
  Details details;
  details.add("site", birth.site).add("lane", birth.lane).add("op_class", i64(birth.op_class));
  details.add("result", read_as<i64>(&birth.result)).add("operands", operands);
  return birth.parent ? details.add("parent", describe(of(birth.parent))) : details;
}

// Gives each lane of an operation's result its mark. See lowering/inspection/following.py.
TRITON_SAN_EXPORT void triton_san_follow(Worker *worker, i64 site, i64 lanes, Mark *marks, const void *const *tiles,
                                         const i64 *words) {
  const Followed followed{words, tiles};
  const FloatTile result = followed.result();
  std::memset(marks, 0, lanes * sizeof *marks);
  if (!result.has_special(0, lanes))
    return;
  Births &births = checks_of(*worker).get<StoredSpecials>().births;
  std::vector<Operand> operands(followed.count());
  for (i64 lane = 0; lane < lanes; ++lane) {
    const double value = result[lane];
    if (std::isfinite(value))
      continue;
    if (followed.op_class() == FloatOpClass::Term) {
      marks[lane] = derive_dot(births, site, lane, followed);
      continue;
    }
    for (int index = 0; index < followed.count(); ++index)
      operands[index] = followed.operand(index, lane);
    marks[lane] = births.derive(site, lane, followed.op_class(), value, operands.data(), operands.size());
  }
}

} // namespace triton_san
