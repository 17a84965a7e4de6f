"""Programs of very different lengths take tickets. It prints who got which, and how many threads there are."""

import json
import os

import torch
import triton
import triton.language as tl


@triton.jit
def take_tickets(next_ptr, owner_ptr, sum_ptr, count):
    pid = tl.program_id(0)
    total = tl.zeros((256,), tl.float32)
    ticket = tl.atomic_add(next_ptr, 1)
    while ticket < count:
        for _ in range((ticket * 7 + pid) % 5 * 2000):
            total = total * 0.5 + 1
        tl.store(owner_ptr + ticket, pid)
        ticket = tl.atomic_add(next_ptr, 1)
    tl.atomic_add(sum_ptr, tl.sum(total) / (pid + 1))


def launch(count):
    owners, total = torch.zeros(200, dtype=torch.int32), torch.zeros(1)
    take_tickets[(40,)](torch.zeros(1, dtype=torch.int32), owners, total, count)
    return owners.tolist(), total.item()


print(json.dumps([launch(203), len(os.listdir("/proc/self/task"))]))
