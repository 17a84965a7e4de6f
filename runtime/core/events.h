// Where the core reaches the checks, without knowing which there are.
#pragma once

#include "checks/index.h"

namespace triton_san {

// Every worker is one of these.
struct CheckedWorker : Worker {
  AllChecks checks;
};

inline AllChecks &checks_of(Worker &worker) { return static_cast<CheckedWorker &>(worker).checks; }

} // namespace triton_san
