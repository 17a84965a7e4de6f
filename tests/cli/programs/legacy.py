"""Written as for TritonSan."""

import torch
import triton
import triton.language as tl
from triton.backends.triton_shared.driver import CPUDriver

triton.runtime.driver.set_active(CPUDriver())


@triton.jit
def count(out_ptr):
    tl.store(out_ptr + tl.arange(0, 4), tl.arange(0, 4))


out = torch.zeros(4, dtype=torch.int32)
count[(1,)](out)
print(out.tolist())
