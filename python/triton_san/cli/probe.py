"""The program that `triton-san doctor` runs. Its kernel has one fault for each tool; `compile` runs a graph instead."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def probe(out_ptr):  # type: ignore[no-untyped-def]
    tl.store(out_ptr, tl.program_id(0))  # every program writes the first element
    tl.store(out_ptr + 1 + tl.program_id(0), 0)  # and the last program writes past the end


if __name__ == "__main__" and sys.argv[1:] == ["compile"]:
    torch.compile(lambda x: (x.sin() + 1).sum(), fullgraph=True)(torch.ones(8, device="cuda"))
elif __name__ == "__main__":
    probe[(2,)](torch.zeros(2, dtype=torch.int32))
