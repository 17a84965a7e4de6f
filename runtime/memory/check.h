// Decides which lanes of an access may run.
//
// One range test clears a whole tile. If that fails, each lane is judged alone, so the findings are
// exact either way. An argument's own storage is the limit for pointers that come from it; the heap is
// asked about the others, and so cannot tell if one of those strays into another live tensor.
#pragma once

#include "core/program.h"

namespace triton_san {

// One execution of a site.
struct Event {
  Program &program;
  i64 number;
  const Site &site;
  u64 pc; // just after the kernel's call

  Event(Program *running, i64 site_number, void *return_address)
      : program(*running), number(site_number), site(running->launch->kernel->sites[site_number]),
        pc(reinterpret_cast<u64>(return_address)) {}
};

// Reports the faults of program.access, and leaves in program.plan the lanes that may run.
void check_access(const Event &event);

} // namespace triton_san
