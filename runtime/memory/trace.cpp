#include "memory/trace.h"

#include "core/worker.h"

#include <algorithm>

namespace triton_san {
namespace {

using Lane = Trace::Lane;

constexpr i64 kAlwaysOne = -2; // in a view; -1 is always zero

Lane plain(i64 value) { return {value, value, -1, 0, 0}; }

i64 apply(const Step &step, i64 a, i64 b) {
  switch (step.opcode) {
  case Opcode::Add:
    return u64(a) + u64(b);
  case Opcode::Subtract:
    return u64(a) - u64(b);
  case Opcode::Multiply:
    return u64(a) * u64(b);
  case Opcode::ShiftLeft:
    return u64(b) < u64(step.bits) ? u64(a) << b : 0;
  case Opcode::Absolute:
    return a < 0 ? -u64(a) : a;
  case Opcode::Advance:
    return u64(a) + u64(b) * u64(step.detail);
  case Opcode::Divide: // as the lowering defines it
    return b == 0 ? -1 : b == -1 ? -u64(a) : a / b;
  case Opcode::Minimum:
    return std::min(a, b);
  case Opcode::Maximum:
    return std::max(a, b);
  case Opcode::And:
    return a & b;
  case Opcode::Less:
    return -(a < b);
  default:
    return -(a <= b);
  }
}

Lane combine(const Step &step, const Lane &a, const Lane &b) {
  const i64 real = sign_extend(apply(step, a.real, b.real), step.bits);
  // A shift that is out of range is a fault of another kind.
  if (step.detail < 0 || (step.opcode == Opcode::ShiftLeft && (b.wrapped() || u64(b.real) >= u64(step.bits))))
    return plain(real);
  const i64 exact = apply(step, a.exact, b.exact);
  if (a.wrapped() || b.wrapped()) {
    const Lane &earlier = a.wrapped() ? a : b;
    return {real, exact, earlier.cause, earlier.left, earlier.right};
  }
  return step.opcode <= Opcode::ShiftLeft ? Lane{real, exact, step.detail, a.real, b.real} : plain(real);
}

template <class Compute> void fill(Trace &trace, std::size_t lanes, Compute compute) {
  trace.lanes.resize(lanes);
  for (std::size_t lane = 0; lane < lanes; ++lane)
    trace.lanes[lane] = compute(lane);
}

void fold(const Step &step, const i64 *axis, const Trace &source, Trace &result) {
  const i64 extent = axis[0], inner = axis[1], backwards = axis[2];
  const bool scans = step.opcode == Opcode::Scan;
  Step combiner = step;
  combiner.opcode = Opcode(step.b);
  result.lanes.resize(step.lanes);
  for (i64 line = 0; line < (scans ? step.lanes / extent : step.lanes); ++line) {
    Lane total{};
    for (i64 i = 0; i < extent; ++i) {
      const i64 lane = (line / inner * extent + (backwards ? extent - 1 - i : i)) * inner + line % inner;
      result.lanes[scans ? lane : line] = total = i ? combine(combiner, total, source[lane]) : source[lane];
    }
  }
}

void evaluate(const Step &step, const i64 *table, const i64 *leaves, const std::vector<Trace> &earlier, Trace &result) {
  switch (step.opcode) {
  case Opcode::Scalar:
  case Opcode::Tile:
    if (step.b >= 0 && leaves[step.b])
      result = *reinterpret_cast<const Trace *>(leaves[step.b]);
    else if (step.opcode == Opcode::Scalar)
      result.lanes.assign(1, plain(leaves[step.a]));
    else
      fill(result, step.lanes, [&](i64 lane) {
        return plain(sign_extend(read_word(memory_at(leaves[step.a]), lane, step.detail), step.bits));
      });
    return;
  case Opcode::Constant:
    return result.lanes.assign(1, plain(step.detail));
  case Opcode::Range:
    return fill(result, step.lanes, [&](i64 lane) { return plain(step.detail + lane); });
  case Opcode::View: {
    const Trace &source = earlier[step.a];
    const int bits = __builtin_ctzll(source.lanes.size());
    return fill(result, bits ? step.lanes : 1, [&](i64 lane) {
      i64 from = 0;
      for (int bit = 0; bit < bits; ++bit) {
        const i64 chosen = table[step.detail + bit];
        from |= (chosen < 0 ? chosen == kAlwaysOne : lane >> chosen & 1) << bit;
      }
      return source[from];
    });
  }
  case Opcode::Reduce:
  case Opcode::Scan:
    return fold(step, table + step.c, earlier[step.a], result);
  case Opcode::Gather: {
    const i64 extent = table[step.c], inner = table[step.c + 1], taken = table[step.c + 2];
    return fill(result, step.lanes, [&](i64 lane) {
      const i64 index = earlier[step.b][lane].real & (extent - 1);
      return earlier[step.a][(lane / inner / taken * extent + index) * inner + lane % inner];
    });
  }
  case Opcode::SignExtend:
    result = earlier[step.a];
    return;
  case Opcode::Select: {
    const Trace &condition = earlier[step.a], &yes = earlier[step.b], &no = earlier[step.c];
    return fill(result, std::max({condition.lanes.size(), yes.lanes.size(), no.lanes.size()}),
                [&](i64 lane) { return condition[lane].real ? yes[lane] : no[lane]; });
  }
  default: {
    const Trace &a = earlier[step.a], &b = earlier[step.b < 0 ? step.a : step.b];
    return fill(result, std::max(a.lanes.size(), b.lanes.size()),
                [&](i64 lane) { return combine(step, a[lane], b[lane]); });
  }
  }
}

template <class Word> i64 largest_magnitude(const Word *values, i64 count) {
  Word lowest = 0, highest = 0;
  for (i64 i = 0; i < count; ++i) {
    lowest = values[i] < lowest ? values[i] : lowest;
    highest = values[i] > highest ? values[i] : highest;
  }
  return std::max<i64>({-i64(lowest), highest, 1});
}

TRITON_SAN_VECTORIZED i64 largest_magnitude_32(const std::int32_t *values, i64 count) {
  return largest_magnitude(values, count);
}

} // namespace

const Trace &Tracer::trace(const i64 *table, i64 expression, const i64 *leaves) {
  const std::size_t count = table[expression];
  const Step *steps = reinterpret_cast<const Step *>(table + expression + 1);
  steps_.resize(std::max(steps_.size(), count));
  for (std::size_t i = 0; i < count; ++i)
    evaluate(steps[i], table, leaves, steps_, steps_[i]);
  auto &[slots, turn] = results_[expression];
  turn = !turn;
  std::swap(slots[turn], steps_[count - 1]);
  return slots[turn];
}

TRITON_SAN_EXPORT const Trace *triton_san_trace(Worker *worker, i64 expression, const i64 *leaves) {
  return &worker->tracer.trace(worker->launch->kernel->traces, expression, leaves);
}

// Like triton_san_trace, but null if no lane wrapped.
TRITON_SAN_EXPORT const Trace *triton_san_trace_wraps(Worker *worker, i64 expression, const i64 *leaves) {
  const Trace *trace = triton_san_trace(worker, expression, leaves);
  return std::any_of(trace->lanes.begin(), trace->lanes.end(), [](const Lane &lane) { return lane.wrapped(); })
             ? trace
             : nullptr;
}

// The largest absolute value in a tile of narrow integers, and at least 1.
TRITON_SAN_EXPORT i64 triton_san_magnitude(const void *values, i64 count, i64 size) {
  if (size == 4)
    return largest_magnitude_32(static_cast<const std::int32_t *>(values), count);
  if (size == 2)
    return largest_magnitude(static_cast<const std::int16_t *>(values), count);
  return largest_magnitude(static_cast<const std::int8_t *>(values), count);
}

} // namespace triton_san
