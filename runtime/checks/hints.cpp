// Checks the hints that a kernel gives the compiler, in the compiler's own sense.
#include "core/worker.h"

namespace triton_san {
namespace {

// A tile of integers or pointers, and one number of the hint for each of its dimensions.
struct HintedTile {
  const void *values;
  i64 size;
  i64 unit; // the step between contiguous values: 1, or a pointer's element size
  i64 rank;
  const i64 *shape;
  const i64 *claims;
  i64 lanes = 1;

  // `words` holds the element size, the unit and the rank, then the shape and the claims.
  HintedTile(const void *tile, const i64 *words)
      : values(tile), size(words[0]), unit(words[1]), rank(words[2]), shape(words + 3), claims(shape + rank) {
    for (i64 dimension = 0; dimension < rank; ++dimension)
      lanes *= shape[dimension];
  }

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

void check_steps(const Worker &worker, i64 site, const HintedTile &tile, i64 step) {
  for (i64 lane = 0; lane < tile.lanes; ++lane)
    if (const i64 neighbour = tile.broken_neighbour(lane, step); neighbour >= 0)
      return worker.report({"false-hint", site}, [&](Details &details) {
        details.add("lane", lane).add("value", tile.at(lane)).add("previous", tile.at(neighbour));
      });
}

} // namespace

// `left` and `right` are the sides of the comparison that was assumed, if it was one.
TRITON_SAN_EXPORT void triton_san_false_assumption(Worker *worker, i64 site, const i64 *left, const i64 *right,
                                                   const i64 *) {
  worker->report({"false-assumption", site},
                 [&](Details &details) { details.add("left", *left).add("right", *right); });
}

TRITON_SAN_EXPORT void triton_san_multiple_of(Worker *worker, i64 site, const void *values, const i64 *words) {
  const HintedTile tile(values, words);
  for (i64 lane = 0; lane < tile.lanes; ++lane)
    if (tile.breaks_multiple(lane))
      return worker->report({"false-hint", site},
                            [&](Details &details) { details.add("lane", lane).add("value", tile.at(lane)); });
}

TRITON_SAN_EXPORT void triton_san_max_contiguous(Worker *worker, i64 site, const void *values, const i64 *words) {
  const HintedTile tile(values, words);
  check_steps(*worker, site, tile, tile.unit);
}

TRITON_SAN_EXPORT void triton_san_max_constancy(Worker *worker, i64 site, const void *values, const i64 *words) {
  check_steps(*worker, site, HintedTile(values, words), 0);
}

} // namespace triton_san
