// Invariant: nodes are numbered in the order in which the atomics ran, so every edge leads from a lower node to a
// higher one. An access happens before another if, and only if, the first atomic after it reaches the last atomic
// before the other. The search therefore goes backwards from the target, highest node first, and can stop at the
// source's number.
//
// Example: program 0 stores x and releases a flag (node 1). Program 1 adds to the flag with a release (node 2),
// which chains its release to node 1's. Program 2 acquires the flag (node 3), and loads x. The source is node 1 and
// the target node 3. Node 3's edge leads to node 2's release, whose `previous` is node 1's: ordered. Had program 1
// stored to the flag instead, the chain would have been cut, and the two accesses would race.
#include "footprint/ordering.h"

#include <utility>

namespace triton_san {
namespace {

// How many atomics next to each access are tried before a search. Locks and barriers need only one.
constexpr int kNearbyNodes = 4;
constexpr int kNodesExplained = 64;
constexpr u32 kFewEdges = 8;

} // namespace

void Ordering::clear() {
  if (nodes_.size() == 1)
    return;
  nodes_ = std::vector<Node>(1);
  addresses_ = std::vector<u64>(1);
  releases_ = std::vector<Release>(1);
  edges_ = decltype(edges_)();
  locations_ = decltype(locations_)();
  first_nodes_ = decltype(first_nodes_)();
  frontier_ = {};
  node_searches_ = release_searches_ = known_sources_ = std::vector<u32>();
  release_searches_.shrink_to_fit();
  node_searches_.shrink_to_fit();
  target_ = search_ = 0;
}

void Ordering::begin_atomic(Thread &thread, i64 program, i64 site_number, const SiteTraits &site) {
  const u32 node = nodes_.size();
  nodes_.push_back({u32(program), u32(site_number), thread.node, 0, u32(edges_.size())});
  addresses_.push_back(0);
  (thread.node ? nodes_[thread.node].next : first_nodes_[program]) = node;
  thread.node = node;
  thread.has_observed |= site.observes;
}

void Ordering::add_lane(Thread &thread, const SiteTraits &site, u64 address, u64 before, u64 after, bool writes) {
  if (!addresses_.back())
    addresses_.back() = address;
  Location &location = locations_[address];
  // A store, atomic or plain, cuts the chain of releases; a read-modify-write continues it.
  if (location.value != before || site.operation == Operation::AtomicStore)
    location.release = 0;
  location.value = after;
  // A program that has looked at no atomic's result cannot know that it came second. Another schedule
  // would leave its acquire with nothing, so it counts for nothing in this one.
  if (site.acquires && thread.has_observed && location.release && releases_[location.release].node != thread.node)
    edges_.push_back({location.release, true});
  if (site.releases && writes && releases_[location.release].node != thread.node) {
    const u32 release = releases_.size();
    releases_.push_back(
        {thread.node, location.release, location.release ? releases_[location.release].chain : release});
    edges_.push_back({release, false});
    location.release = release;
  }
}

u32 Ordering::node_after(Moment moment) const {
  if (moment.node)
    return nodes_[moment.node].next;
  const auto found = first_nodes_.find(moment.program);
  return found == first_nodes_.end() ? 0 : found->second;
}

Order Ordering::order_of(Moment earlier, Moment later, u64 budget) {
  if (earlier.program == later.program)
    return Order::Ordered;
  const u32 source = later.node ? node_after(earlier) : 0;
  if (!source || source >= later.node)
    return Order::Unordered;
  return directly_ordered(source, later.node) ? Order::Ordered : search(source, later.node, budget);
}

bool Ordering::directly_ordered(u32 source, u32 target) const {
  auto is_small = [&](u32 node) {
    return (node + 1 < nodes_.size() ? nodes_[node + 1].first_edge : edges_.size()) - nodes_[node].first_edge <=
           kFewEdges;
  };
  bool found = false;
  for (int back = 0; back < kNearbyNodes && target > source && !found; ++back, target = nodes_[target].previous)
    for (u32 node = source, ahead = 0; ahead < kNearbyNodes && node && !found; ++ahead, node = nodes_[node].next)
      if (is_small(node) && is_small(target))
        for_each_edge(target, [&](Edge in) {
          for_each_edge(node, [&](Edge out) {
            found |= in.acquires && !out.acquires && out.release <= in.release &&
                     releases_[out.release].chain == releases_[in.release].chain;
          });
        });
  return found;
}

Order Ordering::search(u32 source, u32 target, u64 budget) {
  node_searches_.resize(nodes_.size());
  known_sources_.resize(nodes_.size());
  release_searches_.resize(releases_.size());
  if (target != target_) {
    target_ = target;
    ++search_;
    frontier_ = {};
    frontier_.emplace(target, 0);
  }
  auto follow = [&](u32 release) {
    if (release && std::exchange(release_searches_[release], search_) != search_)
      frontier_.emplace(releases_[release].node, release);
  };
  bool found = node_searches_[source] == search_ || known_sources_[target] == source;
  while (!found && !frontier_.empty() && frontier_.top().first >= source) {
    if (budget-- == 0)
      return Order::Undecided;
    const auto [node, release] = frontier_.top();
    frontier_.pop();
    follow(releases_[release].previous);
    if (std::exchange(node_searches_[node], search_) == search_)
      continue;
    if (nodes_[node].previous)
      frontier_.emplace(nodes_[node].previous, 0);
    for_each_edge(node, [&](Edge edge) { follow(edge.acquires ? edge.release : 0); });
    found = node == source || known_sources_[node] == source;
  }
  if (found)
    known_sources_[target] = source;
  return found ? Order::Ordered : Order::Unordered;
}

std::vector<i64> Ordering::find_weak_link(Moment earlier, Moment later) const {
  for (u32 in = later.node, back = 0; in && back < kNodesExplained; in = nodes_[in].previous, ++back)
    for (u32 out = node_after(earlier), ahead = 0; out && out < in && ahead < kNodesExplained;
         out = nodes_[out].next, ++ahead)
      if (addresses_[out] == addresses_[in])
        return {nodes_[out].site, nodes_[in].site};
  return {};
}

} // namespace triton_san
