// Happens-before among the programs of a cooperative launch.
//
// Each atomic is a node, linked to its program's previous one and to the releases that it acquired.
// Vector clocks would grow with the grid; this graph grows with the atomics executed, and is searched
// only for accesses that do overlap.
#pragma once

#include "core/support.h"

#include <queue>
#include <unordered_map>
#include <vector>

namespace triton_san {

// A point in a program: just after the atomic `node`, or before its first if that is 0.
struct Moment {
  u32 program;
  u32 node;
};

enum class Order { Unordered, Ordered, Undecided };

class Ordering {
public:
  // What the graph needs to remember of a running program.
  struct Thread {
    u32 node = 0;
    bool has_observed = false;
  };
  struct Node {
    u32 program;
    u32 site;
    u32 previous, next;
    u32 first_edge; // its edges end where the next node's begin
  };
  // A release, chained to the earlier ones that an acquire of the same address also sees.
  struct Release {
    u32 node;
    u32 previous;
    u32 chain;
  };
  struct Edge {
    u32 release;
    bool acquires;
  };

  Ordering() { clear(); }
  void clear();

  void begin_atomic(Thread &thread, i64 program, i64 site_number, const SiteTraits &site);
  void add_lane(Thread &thread, const SiteTraits &site, u64 address, u64 before, u64 after, bool writes);

  // Whether what follows `earlier` in its program, up to the next atomic, is ordered before `later`.
  // Gives up after `budget` steps.
  Order order_of(Moment earlier, Moment later, u64 budget);

  // Grows with every atomic, and so orders accesses in time.
  u32 now() const { return nodes_.size(); }
  const std::vector<Node> &nodes() const { return nodes_; }
  const Release &release(u32 number) const { return releases_[number]; }
  template <class Visit> void for_each_edge(u32 node, Visit visit) const {
    const u32 end = node + 1 < nodes_.size() ? nodes_[node + 1].first_edge : edges_.size();
    for (u32 edge = nodes_[node].first_edge; edge < end; ++edge)
      visit(edges_[edge]);
  }
  // The first atomic after `moment` in its program, or 0.
  u32 node_after(Moment moment) const;
  // The sites of a write and a later read of one address that would have ordered the two moments, had
  // they released and acquired. Or nothing.
  std::vector<i64> find_weak_link(Moment earlier, Moment later) const;

private:
  struct Location {
    u32 release = 0;
    u64 value = 0;
  };
  bool directly_ordered(u32 source, u32 target) const;
  Order search(u32 source, u32 target, u64 budget);

  std::vector<Node> nodes_;
  std::vector<u64> addresses_; // of each node's first lane
  std::vector<Release> releases_;
  std::vector<Edge> edges_;
  std::unordered_map<u64, Location> locations_;
  std::unordered_map<u32, u32> first_nodes_;

  // The search runs backwards in time from one target, and goes on from there for the next source.
  u32 target_ = 0, search_ = 0;
  std::priority_queue<std::pair<u32, u32>> frontier_; // a node, and the release by which it was found
  std::vector<u32> node_searches_, release_searches_;
  std::vector<u32> known_sources_; // for each node, a source that is known to come before it
};

} // namespace triton_san
