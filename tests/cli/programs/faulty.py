"""A kernel in which each tool finds an error."""

import torch
import triton
import triton.language as tl

from triton_san import active_tool


@triton.jit
def clash(out_ptr):
    tl.store(out_ptr + tl.arange(0, 8), tl.program_id(0))


def launch():
    clash[(2,)](torch.zeros(7 if active_tool() == "asan" else 8, dtype=torch.int32))


if __name__ == "__main__":
    launch()
