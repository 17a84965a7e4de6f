// What went wrong in a launch, as JSON for python/triton_san/checks to explain.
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
  // The first and last of each run of lanes for which `chosen` holds.
  template <class Chosen> Details &add_runs(const char *name, i64 lanes, Chosen chosen) {
    return add_text(name, runs_of(lanes, chosen));
  }
  // Says which lanes are at fault.
  template <class Chosen> Details &blame_lanes(i64 lanes, Chosen chosen) {
    blamed_ = runs_of(lanes, chosen);
    return *this;
  }

  const std::string &blamed() const { return blamed_; }
  const std::string &text() const { return text_; }

private:
  Details &add_text(const char *name, const std::string &json);
  template <class Chosen> static std::string runs_of(i64 lanes, Chosen chosen) {
    std::string runs;
    for (i64 lane = 0; lane < lanes; ++lane) {
      const i64 first = lane;
      while (lane < lanes && chosen(lane))
        ++lane;
      if (lane > first)
        runs += (runs.empty() ? "[" : ",[") + std::to_string(first) + "," + std::to_string(lane - 1) + "]";
    }
    return "[" + runs + "]";
  }

  std::string text_, blamed_ = "[]";
};

struct FaultKey {
  std::string_view name; // that of its Explainer in Python
  i64 site;
  i64 origin = kUnknownOrigin;
  i64 cause = -1; // a second site, or whatever else tells two faults at one site apart
  i64 other_origin = kUnknownOrigin;

  bool operator<(const FaultKey &other) const {
    return std::tie(site, cause, origin, other_origin, name) <
           std::tie(other.site, other.cause, other.origin, other.other_origin, other.name);
  }
};

class Faults {
public:
  // Calls describe(Details &) only if this occurrence is the one to show.
  template <class Describe> void record(const FaultKey &key, i64 program, Describe describe) {
    std::lock_guard<SpinLock> guard(lock_);
    auto [found, added] = faults_.try_emplace(key);
    Fault &fault = found->second;
    ++fault.count;
    if (added || program < fault.program) {
      fault.program = program;
      fault.details = {};
      describe(fault.details);
    }
  }
  bool has(const FaultKey &key);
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
  std::map<FaultKey, Fault> faults_;
};

} // namespace triton_san
