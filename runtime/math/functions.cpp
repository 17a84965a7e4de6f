#include "math/functions.h"

#include "math/tuned.h"

#include <unordered_map>

namespace triton_san {
namespace {

std::unordered_map<std::string, void *> functions;

} // namespace

void define_function(const std::string &name, void *function) { functions[name] = function; }

// The highest level that this CPU has.
TRITON_SAN_EXPORT Level triton_san_level() {
  if (__builtin_cpu_supports("x86-64-v4"))
    return Level::Avx512;
  return __builtin_cpu_supports("x86-64-v3") ? Level::Avx2 : Level::Baseline;
}

// Null if there is no such function.
TRITON_SAN_EXPORT void *triton_san_find_function(const char *name, Level level) {
  static const bool defined = (define_conversions(), define_libdevice(), define_tile_functions(), true);
  (void)defined;
  const TunedFunction *const tables[] = {baseline::kFunctions, avx2::kFunctions, avx512::kFunctions};
  for (const TunedFunction *entry = tables[i64(level)]; entry->name; ++entry)
    if (std::strcmp(entry->name, name) == 0)
      return entry->function;
  const auto found = functions.find(name);
  return found == functions.end() ? nullptr : found->second;
}

} // namespace triton_san
