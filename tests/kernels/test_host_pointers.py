"""`host-pointer` is for a tensor that is surely on the host, and never for one whose side was guessed."""

import io

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

from triton_san.report.recorder import recorder


@triton.jit
def copy(x_ptr, out_ptr, n):
    i = tl.arange(0, 4)
    tl.store(out_ptr + i, tl.load(x_ptr + i, mask=i < n), mask=i < n)


def saved_and_loaded():
    torch.save(torch.ones(4, device="cuda"), file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def gradient():
    x = torch.ones(4, device="cuda", requires_grad=True)
    return torch.autograd.grad(x.square().sum(), x)[0]


LEFT = {
    "factory": lambda: torch.ones(4),
    "result": lambda: (torch.arange(8.0) + 1)[::1][:4],
    "moved": lambda: torch.ones(4, device="cuda").cpu(),
    "array": lambda: torch.from_numpy(np.ones(4, np.float32)),
}
REACHABLE = {
    "pinned": lambda: torch.ones(4).pin_memory(),
    "downloaded": lambda: torch.ones(4, device="cuda").to("cpu", non_blocking=True),
    "empty": lambda: torch.ones(0),
    "loaded": lambda: saved_and_loaded() + 1,
    "dlpack": lambda: torch.from_dlpack(torch.utils.dlpack.to_dlpack(torch.ones(4, device="cuda"))) * 2,
    "legacy": lambda: torch.FloatTensor([1, 1, 1, 1]).cuda(),
    "gradient": gradient,
}


@pytest.mark.parametrize("name", [*LEFT, *REACHABLE])
def test_an_argument(name, found):
    out = torch.zeros(4, device="cuda")
    x = (LEFT | REACHABLE)[name]()
    copy[(1,)](x, out, x.numel())
    assert [(one.kind, one.sites[0].argument) for one in found] == [("host-pointer", "x_ptr")] * (name in LEFT)


def test_every_argument_in_a_test_that_has_used_the_device(found):
    torch.ones(1, device="cuda")
    copy[(1,)](torch.ones(4), torch.zeros(4), 4)
    assert [finding.sites[0].argument for finding in found] == ["x_ptr", "out_ptr"]


def test_a_test_that_was_written_for_a_cpu_runs(found):
    copy[(1,)](torch.ones(4), out := torch.zeros(4), 4)  # whatever it says of "cuda"
    assert found == [] and out.tolist() == [1] * 4


def test_the_launch_raises_unless_the_finding_is_accepted(monkeypatch):
    monkeypatch.setattr(recorder, "report", lambda finding: True)
    out = torch.zeros(4, device="cuda")
    with pytest.raises(ValueError, match=r"`x_ptr` cannot be accessed from Triton \(cpu tensor\?\)"):
        copy[(1,)](torch.ones(4), out, 4)
    assert not out.any()
