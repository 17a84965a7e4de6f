"""Kernels that a library registers for torch's own operators on CUDA."""

import pytest
import torch

pytestmark = pytest.mark.filterwarnings("ignore:Warning only once for all operators")


@pytest.fixture(autouse=True, params=[False, True], ids=["one stream", "two streams"])
def streams(request):
    """A second stream puts a dispatch mode between the program and its operators."""
    yield request.param and torch.cuda.Stream()
    torch.cuda.synchronize()


@pytest.fixture
def replace():
    """Registers a kernel, and gives the list of its calls' arguments."""
    libraries = []

    def register(name, kernel, key="CUDA", **options):
        calls = []
        libraries.append(torch.library.Library("aten", "IMPL", key))
        libraries[-1].impl(name, lambda *a, **k: calls.append((*a, *k.values())) or kernel(*a, **k), **options)
        return calls

    yield register
    for library in libraries:
        library._destroy()


def test_only_tensors_on_the_device_use_it_and_only_while_it_lasts():
    x = torch.tensor([-1.0, 2.0])
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("relu", lambda x: torch.full_like(x, 7), "CUDA")
        assert x.relu().tolist() == [0, 2] and x.cuda().relu().tolist() == [7, 7] and x.cuda().relu().is_cuda
        assert x.to("meta").relu().is_meta and x.to_sparse().relu().is_sparse
    assert x.cuda().relu().tolist() == [0, 2]


def test_numbers_stay_numbers_on_either_side(replace):
    calls, x = replace("add.Tensor", lambda x, y, alpha=1: x - -y), torch.ones(2, dtype=torch.float16)
    assert (x + 1.5).tolist() == [2.5, 2.5] and (x[0] + 1.5).dtype == torch.float16 and not calls
    assert (torch.ones(2, dtype=torch.int8) + 1).dtype == torch.int8
    assert (x.cuda() + 1.5).tolist() == [2.5, 2.5] and calls[0][1] == 1.5


@pytest.mark.parametrize("device, count", [("cpu", 0), ("cuda", 1)])
def test_backward_pass(replace, device, count):
    calls = replace("threshold_backward", lambda gradient, x, limit: gradient * (x > limit))
    x = torch.tensor([-1.0, 2.0], device=device, requires_grad=True)
    x.relu().sum().backward()
    assert x.grad.tolist() == [0, 1] and len(calls) == count


@pytest.mark.parametrize("device, count", [("cpu", 0), ("cuda", 1)])
def test_operator_that_torch_calls_inside_another(replace, device, count):
    calls = replace("mm", lambda a, b: (a[:, :, None] * b).sum(1))
    a, b = torch.ones(2, 64, 128, dtype=torch.float16, device=device), torch.ones(128, 2, device=device).half()
    assert (a @ b).eq(128).all()
    assert [call[0].dtype for call in calls] == [torch.float16] * count


def test_factory(replace):
    calls = replace("ones", lambda size, device=None, **_: torch.full(size, 7.0, device=device))
    assert torch.ones(1).item() == 1 and torch.ones(1, device="meta").is_meta and not calls
    assert torch.ones(1, device="cuda").item() == 7 and torch.device("cuda", 0) in calls[0]
    with torch.device("cuda"):
        assert torch.ones(1).item() == 7


@pytest.mark.parametrize("key", ["CUDA", "AutogradCUDA"])
def test_composite_operator_keeps_its_gradient_on_the_host(replace, key):
    replace("square", lambda x: torch.full_like(x, 7), key)
    x = torch.tensor([3.0], requires_grad=True)
    x.square().backward()
    assert x.grad.item() == 6 and x.cuda().square().item() == 7
    if key == "CUDA":
        with torch.inference_mode():
            assert x.square().item() == 9 and x.cuda().square().item() == 7


def test_autograd_kernel(replace):
    class Sine(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.clone())
        backward = staticmethod(lambda context, gradient: 5 * gradient)

    replace("sin", Sine.apply, "AutogradCUDA")
    for device, gradient in (("cpu", 1), ("cuda", 5)):
        x = torch.zeros(1, device=device, requires_grad=True)
        x.sin().backward()
        assert x.grad.item() == gradient


def test_copies_across_sides_and_falling_back(replace):
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CompositeExplicitAutograd)

    def copy(x, **options):
        return torch.ops.aten._to_copy.default.redispatch(keys, x, **options | {"device": x.device})

    calls, x = replace("_to_copy", copy), torch.ones(2)
    assert x.cuda().is_cuda and x.cuda().cpu().is_cpu and x.cuda().to("cpu", torch.int8).is_cpu and not calls
    assert x.cuda().half().is_cuda and len(calls) == 1
