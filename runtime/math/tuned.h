// The hottest functions, built once for each level of the instruction set.
#pragma once

namespace triton_san {

struct TunedFunction {
  const char *name; // null at the end of a table
  void *function;
};

namespace baseline {
extern const TunedFunction kFunctions[];
}
namespace avx2 {
extern const TunedFunction kFunctions[];
}
namespace avx512 {
extern const TunedFunction kFunctions[];
}

} // namespace triton_san
