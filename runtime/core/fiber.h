// A function on a stack of its own, which can pause.
#pragma once

#include "core/support.h"

namespace triton_san {

class Fiber {
public:
  // The next `resume` calls body(argument). Whatever the fiber was doing is abandoned.
  void start(void (*body)(void *), void *argument);
  // Runs the fiber until it yields or its body returns.
  void resume();
  // Called on the fiber: goes back to whoever resumed it.
  void yield();
  bool finished() const { return finished_; }

private:
  static void run(Fiber *fiber);

  Pages stack_;
  void *own_ = nullptr;
  void *resumer_ = nullptr;
  void (*body_)(void *) = nullptr;
  void *argument_ = nullptr;
  bool finished_ = true;
};

} // namespace triton_san
