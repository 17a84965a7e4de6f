// Checks what a kernel states about its own values: assertions and compiler hints.
#include "core/program.h"

#include <algorithm>

namespace triton_san {
namespace {

enum class Hint : i64 { MultipleOf, Contiguous, Constant };

// A tile of integers or pointers, and one number of the hint for each of its dimensions.
struct HintedTile {
  const void *values;
  i64 size;
  i64 unit; // the step between contiguous values: 1, or a pointer's element size
  i64 rank;
  const i64 *shape;
  const i64 *claims;

  i64 at(i64 lane) const { return sign_extend(read_word(values, lane, size), 8 * size); }
  i64 step_to(i64 lane, i64 stride) const { return u64(at(lane)) - u64(at(lane - stride)); }

  // Calls visit(claim, position, stride) for each dimension.
  template <class Visit> void for_each_dimension(i64 lane, Visit visit) const {
    for (i64 dimension = rank - 1, stride = 1; dimension >= 0; stride *= shape[dimension--])
      visit(claims[dimension], lane >> __builtin_ctzll(stride) & (shape[dimension] - 1), stride);
  }

  // The compiler relies on divisibility only where a contiguous run starts. A lane that continues a
  // run along any dimension is let off, since `(16, 16)` on a row-major tile is common and harmless.
  bool breaks_multiple(i64 lane) const {
    bool continues = false;
    for_each_dimension(lane, [&](i64, i64 position, i64 stride) {
      continues = continues || (position && step_to(lane, stride) == unit);
    });
    bool indivisible = false;
    if (!continues)
      for_each_dimension(lane, [&](i64 claim, i64, i64) { indivisible |= claim > 1 && at(lane) % claim != 0; });
    return indivisible;
  }

  // The lane before `lane` in a group whose steps should all be `step`, if they are not. Or -1.
  i64 broken_neighbour(i64 lane, i64 step) const {
    i64 neighbour = -1;
    for_each_dimension(lane, [&](i64 claim, i64 position, i64 stride) {
      if (claim > 1 && position % claim && step_to(lane, stride) != step)
        neighbour = lane - stride;
    });
    return neighbour;
  }
};

} // namespace

// Reports the lanes whose flag is clear, and stops the program if there are any.
TRITON_SAN_EXPORT void triton_san_assert(Program *program, i64 site, const u8 *holds, i64 lanes) {
  if (std::find(holds, holds + lanes, 0) == holds + lanes)
    return;
  program->report({"assertion", site},
                  [&](Details &details) { details.add_lanes("lanes", lanes, [&](i64 lane) { return !holds[lane]; }); });
  program->launch->has_stopped_program = true;
  program->stop();
}

// `left` and `right` are the sides of the comparison that was assumed, if it was one.
TRITON_SAN_EXPORT void triton_san_false_assumption(Program *program, i64 site, i64 left, i64 right) {
  program->report({"false-assumption", site}, [&](Details &details) { details.add("left", left).add("right", right); });
}

// `facts` holds the hint, the element size, the unit and the rank, then the shape and the claims.
TRITON_SAN_EXPORT void triton_san_hint(Program *program, i64 site, const void *values, const i64 *facts) {
  const Hint hint = static_cast<Hint>(facts[0]);
  const HintedTile tile{values, facts[1], facts[2], facts[3], facts + 4, facts + 4 + facts[3]};
  i64 lanes = 1;
  for (i64 dimension = 0; dimension < tile.rank; ++dimension)
    lanes *= tile.shape[dimension];
  for (i64 lane = 0; lane < lanes; ++lane) {
    const i64 neighbour =
        hint == Hint::MultipleOf ? -1 : tile.broken_neighbour(lane, hint == Hint::Contiguous ? tile.unit : 0);
    if (hint == Hint::MultipleOf ? !tile.breaks_multiple(lane) : neighbour < 0)
      continue;
    return program->report({"false-hint", site}, [&](Details &details) {
      details.add("lane", lane).add("value", tile.at(lane));
      if (neighbour >= 0)
        details.add("previous", tile.at(neighbour));
    });
  }
}

} // namespace triton_san
