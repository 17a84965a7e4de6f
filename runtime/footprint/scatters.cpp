#include "footprint/scatters.h"

namespace triton_san {
namespace {

bool can_join(const Record &first, const Record &other) {
  auto shared = [](const Record &one) {
    return std::tuple(one.site, one.origin, one.moment.node, one.time, bool(one.varied));
  };
  const i64 offset = other.address - first.address;
  return shared(first) == shared(other) && offset == std::int32_t(offset) && other.lane - first.lane <= UINT16_MAX;
}

// A key is an element's address and, in four bits, its size.
u64 begin_of(u64 key) { return key >> 4; }
u64 end_of(u64 key) { return begin_of(key) + (key & 15); }

// Keeps the keys that overlap another, or the span of a record. Both are sorted.
void keep_overlapping(std::vector<u64> &keys, const Records &records) {
  auto record = records.begin();
  u64 reach = 0; // of whatever begins no later than this key
  std::size_t kept = 0;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const u64 key = keys[i];
    for (; record != records.end() && (*record)->address <= begin_of(key); ++record)
      reach = std::max(reach, (*record)->end());
    const u64 next = std::min(i + 1 < keys.size() ? begin_of(keys[i + 1]) : UINT64_MAX,
                              record != records.end() ? (*record)->address : UINT64_MAX);
    if (reach > begin_of(key) || next < end_of(key))
      keys[kept++] = key;
    reach = std::max(reach, end_of(key));
  }
  keys.resize(kept);
}

} // namespace

void Scatters::pack(const Records &lone, Log &log) {
  for (auto first = lone.begin(), last = first; first != lone.end(); first = last) {
    last = std::find_if(first, lone.end(), [&](auto *record) { return !can_join(**first, *record); });
    const u32 count = last - first, value_bytes = (*first)->has_values() ? (*first)->size : 0;
    const std::size_t element_bytes = sizeof(std::int32_t) + sizeof(std::uint16_t) + value_bytes;
    Group &group = *new (log.allocate(sizeof(Group) + count * element_bytes)) Group{**first, count};
    for (u32 i = 0; i < count; ++i) {
      group.offsets()[i] = first[i]->address - group.first.address;
      group.lanes()[i] = first[i]->lane - group.first.lane;
      std::copy_n(first[i]->few_values, value_bytes, group.values() + i * value_bytes);
    }
    groups_.push_back(&group);
  }
}

// An element that one program touched several times counts once.
std::vector<u64> Scatters::sorted_keys(const std::vector<Scatters *> &all) {
  std::size_t count = 0;
  for (const Scatters *scatters : all)
    for (const Group *group : scatters->groups_)
      count += group->count;
  std::vector<u64> keys;
  keys.reserve(count);
  for (const Scatters *scatters : all)
    for (auto group = scatters->groups_.begin(), end = scatters->groups_.end(); group != end;) {
      const std::size_t start = keys.size();
      for (const u32 program = (*group)->first.moment.program;
           group != end && (*group)->first.moment.program == program; ++group)
        for (u32 i = 0; i < (*group)->count; ++i)
          keys.push_back((*group)->key_of(i));
      std::sort(keys.begin() + start, keys.end());
      keys.erase(std::unique(keys.begin() + start, keys.end()), keys.end());
    }
  std::sort(keys.begin(), keys.end());
  return keys;
}

void Scatters::unpack_overlapping(const std::vector<Scatters *> &all, Records &records, Log &log) {
  std::vector<u64> keys = sorted_keys(all);
  if (keys.empty())
    return;
  sort_by_address(records);
  keep_overlapping(keys, records);
  for (const Scatters *scatters : keys.empty() ? std::vector<Scatters *>() : all)
    for (Group *group : scatters->groups_)
      for (u32 i = 0; i < group->count; ++i) {
        if (!std::binary_search(keys.begin(), keys.end(), group->key_of(i)))
          continue;
        Record *record = new (log.allocate(sizeof(Record))) Record(group->first);
        record->address += group->offsets()[i];
        record->lane += group->lanes()[i];
        if (record->has_values())
          std::copy_n(group->values() + i * record->size, record->size, record->few_values);
        records.push_back(record);
      }
}

} // namespace triton_san
