// The switch is written out because swapcontext makes a system call each time, and both sanitizers
// intercept it. It ends in a jump, since the CPU would predict a `ret` from the other stack's calls.
#include "core/fiber.h"

extern "C" void triton_san_switch_stack(void **save, void *load, void *argument);

asm(R"(
  .text
  .hidden triton_san_switch_stack
  .globl triton_san_switch_stack
  .type triton_san_switch_stack, @function
triton_san_switch_stack:
  .irp register, rbp, rbx, r12, r13, r14, r15
  pushq %\register
  .endr
  movq %rsp, (%rdi)
  movq %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbx, rbp
  popq %\register
  .endr
  movq %rdx, %rdi
  popq %rcx
  jmpq *%rcx
  .size triton_san_switch_stack, . - triton_san_switch_stack
)");

namespace triton_san {

// Kernels need little, but a sanitizer prints its report on the stack that it finds.
constexpr std::size_t kStackBytes = 512 << 10;
constexpr int kSavedRegisters = 6;

void Fiber::start(void (*body)(void *), void *argument) {
  if (!stack_.data())
    stack_ = Pages(kStackBytes);
  body_ = body;
  argument_ = argument;
  finished_ = false;
  void **top = reinterpret_cast<void **>(stack_.data() + kStackBytes);
  *--top = nullptr; // ends a debugger's backtrace
  *--top = reinterpret_cast<void *>(&run);
  for (int i = 0; i < kSavedRegisters; ++i)
    *--top = nullptr;
  own_ = top;
}

void Fiber::resume() { triton_san_switch_stack(&resumer_, own_, this); }

void Fiber::yield() { triton_san_switch_stack(&own_, resumer_, nullptr); }

void Fiber::run(Fiber *fiber) {
  fiber->body_(fiber->argument_);
  fiber->finished_ = true;
  fiber->yield();
}

} // namespace triton_san
