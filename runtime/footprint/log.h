// Hands out memory that is all given back at once.
#pragma once

#include "core/support.h"

#include <vector>

namespace triton_san {

class Log {
public:
  // Unmaps what earlier launches gave back and the last one did not need.
  static void drop_unused();

  u8 *allocate(std::size_t bytes);
  void clear();

private:
  std::vector<Pages> chunks_;
  std::size_t used_ = 0;
};

} // namespace triton_san
