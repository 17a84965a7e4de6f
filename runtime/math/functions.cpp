#include "math/functions.h"

#include "math/tuned.h"

#include <unordered_map>

namespace triton_san {
namespace {

std::unordered_map<std::string, void *> functions;

} // namespace

void define_function(const std::string &name, void *function) { functions[name] = function; }

// The highest level that this CPU has.
TRITON_SAN_EXPORT i64 triton_san_level() {
  return __builtin_cpu_supports("x86-64-v4") ? 2 : __builtin_cpu_supports("x86-64-v3") ? 1 : 0;
}

// `level` is 0 for any x86-64, 1 for AVX2 with FMA, and 2 for AVX-512. Null if there is no such function.
TRITON_SAN_EXPORT void *triton_san_find_function(const char *name, i64 level) {
  static const bool defined = (define_conversions(), define_libdevice(), define_tile_functions(), true);
  (void)defined;
  const TunedFunction *const tables[] = {baseline::kFunctions, avx2::kFunctions, avx512::kFunctions};
  for (const TunedFunction *entry = tables[level]; entry->name; ++entry)
    if (std::strcmp(entry->name, name) == 0)
      return entry->function;
  const auto found = functions.find(name);
  return found == functions.end() ? nullptr : found->second;
}

} // namespace triton_san
