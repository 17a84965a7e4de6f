"""Two devices in one process. Its one fault is a launch on the first with a tensor of the second."""

import pytest
import torch
import triton
import triton.language as tl

FIRST, SECOND = torch.device("cuda", 0), torch.device("cuda", 1)


@triton.jit
def bump(x_ptr):
    tl.store(x_ptr, tl.load(x_ptr) + 1)


class Bumped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        assert gradient.device == SECOND and torch.cuda.current_device() == 1
        bump[(1,)](gradient := gradient.clone())
        return gradient


assert torch.cuda.device_count() == 2 and torch.cuda.get_device_name(1) == torch.cuda.get_device_name(0)
with pytest.raises(RuntimeError, match="invalid device ordinal"):
    torch.cuda.set_device(2)

x = torch.zeros(1, device=SECOND)
results = [x + 1, x[0], torch.empty_like(x), x.half().softmax(0), *x.max(0), torch.ones(1).to(x), x.cpu().cuda(1)]
assert {result.device for result in results} == {SECOND} and x.get_device() == 1 and "cuda:1" in repr(x)
assert x.to(SECOND) is x and x.cuda().device == FIRST and x.cuda().add_(1).item() == 1 and x.item() == 0
assert torch.cuda.memory_allocated(1) > torch.cuda.memory_allocated(0)

for guard in (torch.cuda.device(1), torch.cuda.device_of(x), torch.cuda.stream(side := torch.cuda.Stream(1))):
    side.wait_stream(torch.cuda.current_stream(1))
    with guard:
        assert torch.ones(1, device="cuda").device == triton.runtime.driver.active.get_active_torch_device() == SECOND
        bump[(1,)](x)
    assert torch.cuda.current_device() == 0
torch.cuda.synchronize(1)
assert x.to(FIRST).item() == 3

leaf = torch.ones(1, device=FIRST, requires_grad=True)
(Bumped.apply(leaf.to(SECOND)) * 2).to(FIRST).sum().backward()
assert (leaf.grad.device, leaf.grad.item(), torch.cuda.current_device()) == (FIRST, 3, 0)

bump[(1,)](x)
