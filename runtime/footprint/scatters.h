// The lone elements that finished programs touched by scattered lanes, at a fraction of a record's size.
//
// Hardly any of them meets another program's access. Only those that may are made into records again.
#pragma once

#include "footprint/log.h"
#include "footprint/record.h"

namespace triton_san {

class Scatters {
public:
  // `lone` are one program's records of one element each.
  void pack(const Records &lone, Log &log);
  void clear() { groups_ = decltype(groups_)(); }

  // Adds to `records` each packed element that overlaps the span of one of them, or another program's element.
  static void unpack_overlapping(const std::vector<Scatters *> &all, Records &records, Log &log);

private:
  // Elements that differ only in address, lane and value. Their offsets, lanes and values follow it in memory.
  struct Group {
    Record first;
    u32 count;

    std::int32_t *offsets() { return reinterpret_cast<std::int32_t *>(this + 1); }
    std::uint16_t *lanes() { return reinterpret_cast<std::uint16_t *>(offsets() + count); }
    u8 *values() { return reinterpret_cast<u8 *>(lanes() + count); }
    u64 key_of(u32 element) { return (first.address + offsets()[element]) << 4 | first.size; }
  };
  static std::vector<u64> sorted_keys(const std::vector<Scatters *> &all);

  std::vector<Group *> groups_; // a program's stand together
};

} // namespace triton_san
