// Gathers the bytes that each site of a launch touches, while the host asks for them to compare streams.
#pragma once

#include "core/check.h"
#include "core/sorting.h"

namespace triton_san {

class Touches : public Check {
public:
  static void on_tensor(const Launch &, Tensor &tensor) { tensor.watched |= wanted_; }

  void on_admitted(const Event &event) {
    if (wanted_ && !event.worker.launch->kernel->replays) // a replay numbers its sites otherwise
      add(event);
  }

  void reset() {
    for (auto &[source, stretches] : own_)
      all_[source].take(stretches);
    own_.clear();
  }

  // Says whether launches are to gather from now on, and hands over what they have: the number of words, and then for
  // each source its site, its origin, a count, and that many pairs of begin and end, which rise and don't touch.
  static const i64 *hand_over(bool wanted) {
    wanted_ = wanted;
    words_.assign(1, 0);
    for (auto &[source, stretches] : all_) {
      stretches.compact();
      words_.insert(words_.end(), {source.first, source.second, i64(stretches.blocks.size())});
      for (const Block &block : stretches.blocks)
        words_.insert(words_.end(), {i64(block.begin), i64(block.end)});
    }
    all_.clear();
    words_[0] = words_.size();
    return words_.data();
  }

private:
  // Its memory follows the bytes touched, and not how often.
  struct Stretches {
    static constexpr std::size_t kSlack = 4096;

    void add(Block block) {
      if (blocks.empty() || !extend(blocks.back(), block))
        blocks.push_back(block);
      compact_if_doubled();
    }

    void take(Stretches &other) {
      if (blocks.empty())
        return blocks.swap(other.blocks);
      blocks.insert(blocks.end(), other.blocks.begin(), other.blocks.end());
      compact_if_doubled();
    }

    void compact_if_doubled() {
      if (blocks.size() > 2 * compacted + kSlack)
        compact();
    }

    void compact() {
      sort_nearly_sorted(blocks, [](const Block &a, const Block &b) { return a.begin < b.begin; });
      compacted = 0;
      for (const Block block : blocks)
        if (!compacted || !extend(blocks[compacted - 1], block))
          blocks[compacted++] = block;
      blocks.resize(compacted);
    }

    // Joins `next` to `last` if it starts inside it or at its end.
    static bool extend(Block &last, Block next) {
      const bool joins = last.begin <= next.begin && next.begin <= last.end;
      if (joins)
        last.end = std::max(last.end, next.end);
      return joins;
    }

    std::vector<Block> blocks;
    std::size_t compacted = 0;
  };
  using Sources = std::map<std::pair<i64, i64>, Stretches>; // by site and origin

  __attribute__((noinline)) void add(const Event &event) {
    const Plan &plan = event.worker.plan;
    const i64 size = event.site.size;
    if (plan.empty())
      return;
    Stretches *const of_one_origin = plan.origins ? nullptr : &own_[{event.number, plan.origin}];
    plan.for_each_segment([&](const Segment &segment) {
      Stretches &stretches = of_one_origin ? *of_one_origin : own_[{event.number, plan.origin_of(segment.lane)}];
      const u64 first = segment.address, last = first + (segment.count - 1) * segment.stride;
      if (std::abs(segment.stride) <= size)
        return stretches.add({std::min(first, last), std::max(first, last) + size});
      for (i64 element = 0; element < segment.count; ++element)
        stretches.add({first + element * segment.stride, first + element * segment.stride + size});
    });
  }

  Sources own_;
  static inline bool wanted_ = false;
  static inline Sources all_;
  static inline std::vector<i64> words_;
};

TRITON_SAN_EXPORT inline const i64 *triton_san_gather_touches(i64 wanted) { return Touches::hand_over(wanted); }

} // namespace triton_san
