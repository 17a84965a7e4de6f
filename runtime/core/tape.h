// The tape on which a kernel shows its values to Python. launch/tape/reading.py has the other end.
#pragma once

namespace triton_san {

bool tape_is_open();
// Whether the launch that is about to start may pause for Python at any record, or must print in order.
bool tape_needs_one_thread();

} // namespace triton_san
