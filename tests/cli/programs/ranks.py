"""One rank of a job of two: collectives, a step of DDP, a sharded tensor, and a fault on the second rank alone."""

import copy
import os

import torch
import torch.distributed as dist
import triton
import triton.language as tl
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor


@triton.jit
def double(x_ptr, out_ptr, n):
    i = tl.arange(0, 16)
    tl.store(out_ptr + i, 2 * tl.load(x_ptr + i, mask=i < n), mask=i < n)


def doubled(x, extra=0):
    assert x.device == torch.device("cuda", rank)
    out = torch.empty(x.shape, device=x.device)
    double[(1,)](x.contiguous(), out, x.numel() + extra)
    return out


class Double(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: doubled(x))
    backward = staticmethod(lambda ctx, gradient: doubled(gradient))


class Model(torch.nn.Linear):
    def forward(self, x):
        return Double.apply(super().forward(x))


rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl", device_id=torch.device("cuda", rank))
assert dist.is_nccl_available() and dist.get_backend() == dist.get_backend(dist.new_group([0, 1])) == "nccl"

mine, both = torch.full((2,), rank + 1.0, device="cuda"), torch.empty(4, device="cuda")
dist.all_gather_into_tensor(both, mine)
assert both.tolist() == [1, 1, 2, 2]
dist.all_to_all_single(swapped := torch.empty_like(mine), mine)
assert swapped.tolist() == [1, 2]
dist.reduce_scatter_tensor(mine, both)
dist.all_reduce(mine, dist.ReduceOp.AVG)
assert mine.tolist() == [3, 3]
dist.all_gather_object(names := [None, None], f"rank {rank}")
assert names == ["rank 0", "rank 1"]
dist.barrier(device_ids=[rank])

torch.manual_seed(0)
alone, batches = Model(4, 4).cuda(), torch.randn(2, 3, 2, 4)
together = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(alone), device_ids=[rank])
for step in range(3):
    for model, batch in ((together, batches[rank, step]), (alone, batches[:, step].cuda())):
        model.zero_grad()
        model(batch).square().mean().backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()
torch.testing.assert_close(together.module.state_dict(), alone.state_dict())

whole = torch.arange(8.0, device="cuda").view(4, 2).requires_grad_()
sharded = distribute_tensor(whole, init_device_mesh("cuda", (2,)), [Shard(0)])
assert sharded.is_cuda and doubled((sharded + 1).to_local()).tolist() == (2 * whole + 2).chunk(2)[rank].tolist()
Double.apply((sharded * 3).full_tensor()).sum().backward()
assert sharded.grad.full_tensor().tolist() == [[6, 6]] * 4

doubled(mine, extra=rank)
dist.destroy_process_group()
