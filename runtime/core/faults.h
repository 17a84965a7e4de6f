// What went wrong in a launch, as JSON for python/triton_san/backend/diagnosis to explain.
//
// A kind of fault at a place is kept once, with a count and the details from the lowest program, so
// that neither memory nor the report depends on how often it happens or on which thread was first.
#pragma once

#include "core/support.h"

#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace triton_san {

// The fields of a JSON object.
class Details {
public:
  Details &add(const char *name, i64 value);
  Details &add(const char *name, const std::vector<i64> &values);
  Details &add(const char *name, const Details &object);
  // The lanes for which `chosen` holds, as first, last, first, last, ...
  template <class Chosen> Details &add_lanes(const char *name, i64 lanes, Chosen chosen) {
    std::vector<i64> edges;
    for (i64 lane = 0; lane < lanes; ++lane) {
      if (!chosen(lane))
        continue;
      if (edges.empty() || edges.back() != lane - 1)
        edges.insert(edges.end(), {lane, lane});
      edges.back() = lane;
    }
    return add(name, edges);
  }
  const std::string &text() const { return text_; }

private:
  Details &add_text(const char *name, const std::string &json);
  std::string text_;
};

struct Place {
  std::string_view kind;
  i64 site;
  i64 origin = kUnknownOrigin;
  i64 cause = -1; // a second site, or whatever else tells two faults at one site apart
  i64 other_origin = kUnknownOrigin;

  bool operator<(const Place &other) const {
    return std::tie(site, cause, origin, other_origin, kind) <
           std::tie(other.site, other.cause, other.origin, other.other_origin, other.kind);
  }
};

class Faults {
public:
  // Calls describe(Details &) only if this occurrence is the one to show.
  template <class Describe> void record(const Place &place, i64 program, Describe describe) {
    std::lock_guard<SpinLock> guard(lock_);
    auto [found, added] = faults_.try_emplace(place);
    Fault &fault = found->second;
    ++fault.count;
    if (added || program < fault.program) {
      fault.program = program;
      fault.details = {};
      describe(fault.details);
    }
  }
  bool has(const Place &place);
  bool empty() const { return faults_.empty(); }
  void clear() { faults_.clear(); }
  // A JSON list of the faults that happened since the last call.
  std::string take();

private:
  struct Fault {
    i64 count = 0;
    i64 program = 0;
    Details details;
  };
  SpinLock lock_;
  std::map<Place, Fault> faults_;
};

} // namespace triton_san
