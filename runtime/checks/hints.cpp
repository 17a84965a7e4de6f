// Checks the hints that a kernel gives the compiler, in the compiler's own sense.
#include "core/worker.h"

namespace triton_san {
namespace {

// A tile of integers or pointers, and one number of the hint for each of its dimensions.
struct HintedTile {
  const void *values;
  i64 size;
  i64 unit;          // the step between contiguous values: 1, or a pointer's element size
  const u8 *excused; // if set, flags for the lanes that are never stored, and so promise nothing
  i64 rank;
  const i64 *shape;
  const i64 *claims;
  const i64 *runs; // whether the compiler may see contiguous runs along each dimension
  i64 lanes = 1;

  // `words` holds the size, the unit, whether there are flags, and the rank; then the shape, the claims and the runs.
  HintedTile(const void *tile, const u8 *flags, const i64 *words)
      : values(tile), size(words[0]), unit(words[1]), excused(words[2] ? flags : nullptr), rank(words[3]),
        shape(words + 4), claims(shape + rank), runs(claims + rank) {
    for (i64 dimension = 0; dimension < rank; ++dimension)
      lanes *= shape[dimension];
  }

  bool matters(i64 lane) const { return !excused || !excused[lane]; }
  i64 at(i64 lane) const { return sign_extend(read_word(values, lane, size), 8 * size); }
  i64 step_to(i64 lane, i64 stride) const { return u64(at(lane)) - u64(at(lane - stride)); }

  // Calls visit(dimension, position, stride) for each dimension.
  template <class Visit> void for_each_dimension(i64 lane, Visit visit) const {
    for (i64 dimension = rank - 1, stride = 1; dimension >= 0; stride *= shape[dimension--])
      visit(dimension, lane >> __builtin_ctzll(stride) & (shape[dimension] - 1), stride);
  }

  // The compiler relies on divisibility only where a contiguous run starts. A lane that continues a
  // run along any dimension is let off, since `(16, 16)` on a row-major tile is common and harmless.
  bool breaks_multiple(i64 lane) const {
    bool continues = false;
    for_each_dimension(lane, [&](i64 dimension, i64 position, i64 stride) {
      continues = continues || (runs[dimension] && position && step_to(lane, stride) == unit);
    });
    bool indivisible = false;
    if (!continues)
      for (i64 dimension = 0; dimension < rank; ++dimension)
        indivisible |= claims[dimension] > 1 && at(lane) % claims[dimension] != 0;
    return indivisible;
  }

  // The lane before `lane` in a group whose steps should all be `step`, if they are not. Or -1.
  i64 broken_neighbour(i64 lane, i64 step) const {
    i64 neighbour = -1;
    for_each_dimension(lane, [&](i64 dimension, i64 position, i64 stride) {
      if (claims[dimension] > 1 && position % claims[dimension] && step_to(lane, stride) != step)
        neighbour = lane - stride;
    });
    return neighbour;
  }
};

void check_steps(const Worker &worker, i64 site, const HintedTile &tile, i64 step) {
  for (i64 lane = 0; lane < tile.lanes; ++lane)
    if (const i64 neighbour = tile.broken_neighbour(lane, step); neighbour >= 0 && tile.matters(lane))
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

TRITON_SAN_EXPORT void triton_san_multiple_of(Worker *worker, i64 site, const void *values, const u8 *excused,
                                              const i64 *words) {
  const HintedTile tile(values, excused, words);
  for (i64 lane = 0; lane < tile.lanes; ++lane)
    if (tile.breaks_multiple(lane) && tile.matters(lane))
      return worker->report({"false-hint", site},
                            [&](Details &details) { details.add("lane", lane).add("value", tile.at(lane)); });
}

TRITON_SAN_EXPORT void triton_san_max_contiguous(Worker *worker, i64 site, const void *values, const u8 *excused,
                                                 const i64 *words) {
  const HintedTile tile(values, excused, words);
  check_steps(*worker, site, tile, tile.unit);
}

TRITON_SAN_EXPORT void triton_san_max_constancy(Worker *worker, i64 site, const void *values, const u8 *excused,
                                                const i64 *words) {
  check_steps(*worker, site, HintedTile(values, excused, words), 0);
}

} // namespace triton_san
