"""`stream-race`: each rule with a faulty program and its correct twin, and a comparison with a brute-force model."""

import random

import pytest
import torch
import triton
import triton.language as tl

import triton_san
from triton_san.hooks import calls
from triton_san.hooks.arguments import storage_of
from triton_san.hooks.storages import peek
from triton_san.launch import events
from triton_san.report.recorder import recorder

pytestmark = pytest.mark.only("tsan")


@triton.jit(do_not_specialize=["first", "step", "count"])
def write(x_ptr, first, step, count):
    i = tl.arange(0, 64)
    tl.store(x_ptr + first + i * step, 1.0, mask=i < count)


@triton.jit(do_not_specialize=["first", "step", "count"])
def read(x_ptr, out_ptr, first, step, count):
    i = tl.arange(0, 64)
    tl.store(out_ptr + i, tl.load(x_ptr + first + i * step, mask=i < count, other=0.0))


@triton.jit
def count(x_ptr):
    tl.atomic_add(x_ptr, 1.0, sem="relaxed")


@triton.jit
def copy_scalar(x_ptr, out_ptr):
    tl.store(out_ptr, tl.load(x_ptr))


def fill(x):
    write[(1,)](x, 0, 1, x.numel())


def doubled(x):
    out = torch.empty(64, device="cuda")
    read[(1,)](x, out, 0, 1, x.numel())
    return out


class Copy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return doubled(x)

    @staticmethod
    def backward(ctx, gradient):
        Copy.backward_stream = torch.cuda.current_stream()
        return doubled(gradient.contiguous())


@pytest.fixture(autouse=True)
def idle_device():
    yield
    torch.cuda.synchronize()


@pytest.fixture
def side():
    return torch.cuda.Stream()


@pytest.fixture
def x():
    tensor = torch.zeros(64, device="cuda")
    torch.cuda.synchronize()
    return tensor


def kinds(found):
    return [finding.kind for finding in found]


def lines(finding):
    return [site.stack[0].source.strip() for site in finding.sites]


WAITS = {
    "wait_stream": lambda side: torch.cuda.current_stream().wait_stream(side),
    "wait_event": lambda side: torch.cuda.current_stream().wait_event(side.record_event()),
    "device": lambda side: torch.cuda.synchronize(),
    "accelerator": lambda side: torch.accelerator.synchronize(),
    "stream": lambda side: side.synchronize(),
    "event": lambda side: side.record_event().synchronize(),
    "query": lambda side: any(map(torch.cuda.Event.query, [side.record_event()] * 2)),  # the first says False
}
IMPLICIT = {
    "item": (lambda y: y.sum().item(), True),
    "bool": (lambda y: bool(y[0]), True),
    "tolist": (lambda y: y.tolist(), True),
    "print": (repr, True),
    "cpu": (lambda y: y.cpu(), True),
    "upload": (lambda y: torch.ones(2).cuda(), True),
    "tensor": (lambda y: torch.tensor([1], device="cuda"), True),
    "mask": (lambda y: y[y > 0], True),
    "nonzero": (lambda y: y.nonzero(), True),
    "equal": (lambda y: torch.equal(y, y), True),
    "into pageable": (lambda y: torch.empty(4).copy_(y, non_blocking=True), True),
    "arithmetic": (lambda y: y * torch.tensor(2.0), False),
    "masked fill": (lambda y: y.__setitem__(y > 0, 1.0), False),
    "one_hot": (lambda y: torch.nn.functional.one_hot(y.long(), 4), False),
    "download": (lambda y: y.to("cpu", non_blocking=True), False),
    "host item": (lambda y: torch.ones(1).item(), False),
}


@pytest.mark.parametrize("wait", WAITS)
def test_each_wait_orders(wait, x, side, found):
    with side:
        fill(x)
    WAITS[wait](side)
    x + 1
    assert found == []


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("name", IMPLICIT)
def test_what_waits_implicitly(name, mode, x, side, found):
    use, waits = IMPLICIT[name]
    with side, mode():
        fill(x)
        use(torch.ones(4, device="cuda"))
    x + 1
    assert kinds(found) == ["stream-race"] * (not waits)


def test_a_report_names_both_lines_both_streams_and_the_wait(x, found):
    producer = torch.cuda.Stream()
    with producer:
        write[(1,)](x, 5, 1, 2)
    x.sum()
    (finding,) = found
    assert lines(finding) == ["x.sum()", "tl.store(x_ptr + first + i * step, 1.0, mask=i < count)"]
    assert [site.label for site in finding.sites] == ["on the default stream", "on the stream `producer`"]
    assert "x_ptr[5]" in finding.message and "default_stream().wait_stream(producer)" in finding.help


def test_work_from_before_the_stream_was_made(found):
    x = torch.ones(64, device="cuda")
    with torch.cuda.Stream():
        doubled(x)
    assert [lines(finding)[1] for finding in found] == ['x = torch.ones(64, device="cuda")']


def test_only_touched_bytes_count(x, side, found):
    rows = torch.tensor([1, 3], device="cuda")
    with side:
        write[(1,)](x, 0, 2, 32)
        count[(1,)](x[63:])
    write[(1,)](x, 1, 2, 31)
    count[(1,)](x[63:])
    x[1:62:2].add_(1)
    x[rows] = x[rows] + 1
    x.view(8, 8).T.unsqueeze(0).detach()
    torch.zeros_like(x)
    assert found == []
    x[rows + 1]
    assert kinds(found) == ["stream-race"]


@pytest.mark.parametrize(
    "pick", [lambda x, rows: x[rows], lambda x, rows: x.index_select(-3, rows), lambda x, rows: x.mT[rows]]
)
def test_a_picked_row_counts_whole(pick, x, side, found):
    rows = torch.tensor([0, 2], device="cuda")
    with side:
        x[31].zero_()
    pick(x.view(4, 4, 4), rows)
    assert found == []
    pick(x.view(4, 4, 4), rows + 1)
    assert kinds(found) == ["stream-race"]


def test_a_scalar_load_counts(x, side, found):
    with side:
        copy_scalar[(1,)](x, torch.empty(1, device="cuda"))
    x[1:].zero_()
    assert found == []
    x.zero_()
    assert kinds(found) == ["stream-race"]


def test_a_compiled_kernel_runs_on_the_stream_that_it_is_given(x, side, found):
    kernel = write.warmup(x, 0, 1, 64, grid=(1,))
    kernel[1, 1, 1](x, 0, 1, 64, stream=side.cuda_stream)
    x + 1
    assert kinds(found) == ["stream-race"]


@pytest.mark.parametrize("is_fixed", [False, True])
def test_a_table_of_pointers(is_fixed, x, side, found):
    @triton.jit
    def through(table_ptr):
        tl.store(tl.load(table_ptr).to(tl.pointer_type(tl.float32)), 1.0)

    table = torch.tensor([x.data_ptr()], device="cuda")
    with side:
        through[(1,)](table)
    x[int(is_fixed) :] + 1
    assert kinds(found) == ["stream-race"] * (not is_fixed)


@pytest.mark.parametrize("sem", ["relaxed", "acquire"])
def test_kernels_may_order_themselves_with_a_flag(sem, x, side, found):
    @triton.jit
    def publish(x_ptr, flag_ptr):
        tl.store(x_ptr, 1.0)
        tl.atomic_xchg(flag_ptr, 1, sem="release")

    @triton.jit
    def consume(x_ptr, flag_ptr, SEM: tl.constexpr):
        while tl.atomic_add(flag_ptr, 0, sem=SEM) == 0:
            pass
        tl.store(x_ptr, 2.0)

    flag = torch.tensor([0], dtype=torch.int32, device="cuda")
    with side:
        publish[(1,)](x, flag)
    consume[(1,)](x, flag, sem)
    assert kinds(found) == ["stream-race"] * (sem == "relaxed")


HOST_USES = {
    "sum": lambda host: host.sum(),
    "item": lambda host: host[0].item(),
    "tolist": lambda host: host.tolist(),
    "numpy": lambda host: host.numpy().sum(),
}


@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize("use", HOST_USES)
@pytest.mark.parametrize("how", ["copy_", "to", "kernel"])
def test_the_host_reads_pinned_memory(how, use, is_fixed, x, found):
    host = x.to("cpu", non_blocking=True) if how == "to" else torch.empty(64, pin_memory=True)
    if how == "copy_":
        host.copy_(x, non_blocking=True)
    elif how == "kernel":
        fill(host)
    if is_fixed:
        torch.cuda.current_stream().synchronize()
    HOST_USES[use](host)
    assert kinds(found) == ["stream-race"] * (not is_fixed)


def test_an_array_may_be_taken_before_the_wait(x, found):
    array = x.to("cpu", non_blocking=True).numpy()
    torch.cuda.synchronize()
    del array
    assert found == []


@pytest.mark.parametrize(("is_pinned", "non_blocking"), [(False, True), (True, False), (True, True)])
def test_the_host_refills_the_source_of_a_copy(is_pinned, non_blocking, found):
    host = torch.ones(64, pin_memory=is_pinned)
    host.cuda(non_blocking=non_blocking)
    host.zero_()
    assert kinds(found) == ["stream-race"] * (is_pinned and non_blocking)


@pytest.mark.parametrize("fix", [None, "record_stream", "wait before", "wait after"])
def test_a_tensor_is_freed_while_another_stream_uses_it(fix, side, found):
    source = torch.ones(64, device="cuda")
    side.wait_stream(torch.cuda.current_stream())
    with side:
        doubled(source)
    if fix == "record_stream":
        source.record_stream(side)
    elif fix == "wait before":
        torch.cuda.current_stream().wait_stream(side)
    del source
    if fix == "wait after":
        torch.cuda.current_stream().wait_stream(side)
    torch.zeros(64, device="cuda")
    assert [lines(finding)[0] for finding in found] == ["del source"] * (not fix)


def test_a_backward_pass_runs_on_the_streams_of_its_forward_ops(x, side, found):
    x.requires_grad_()
    with side:
        y = Copy.apply(x)
    torch.cuda.current_stream().wait_stream(side)
    (y * 2).sum().backward()
    assert Copy.backward_stream == side and torch.cuda.current_stream() != side
    assert x.grad.tolist() == [2] * 64 and found == []


@pytest.mark.parametrize("is_fixed", [False, True])
def test_gradients_belong_to_the_stream_that_called_backward(is_fixed, x, side, found):
    x.requires_grad_()
    with side:
        Copy.apply(x).sum().backward()
    if is_fixed:
        torch.cuda.current_stream().wait_stream(side)
    x.grad + 1
    assert kinds(found) == ["stream-race"] * (not is_fixed)


@pytest.mark.parametrize("is_fixed", [False, True])
def test_a_hook_offloads_a_saved_tensor(is_fixed, x, side, found):
    def pack(tensor):
        if is_fixed:
            side.wait_stream(torch.cuda.current_stream())
        with side:
            return torch.empty(64, pin_memory=True).copy_(tensor, non_blocking=True)

    with torch.autograd.graph.saved_tensors_hooks(pack, torch.Tensor.cuda):
        y = x.requires_grad_().exp()
    assert y.is_cuda and kinds(found) == ["stream-race"] * (not is_fixed)


@pytest.mark.parametrize("is_fixed", [False, True])
def test_streams_and_events_of_any_accelerator(is_fixed, x, found):
    stream, done = torch.Stream(device="cuda"), torch.Event(device="cuda")
    assert isinstance(stream, torch.Stream) and torch.Stream("cpu").device.type == "cpu"
    with stream:
        fill(x)
        done.record()
    if is_fixed:
        done.wait()
    x + 1
    assert kinds(found) == ["stream-race"] * (not is_fixed)


def test_a_custom_operator_is_seen_from_inside(x, side, found):
    with torch.library._scoped_library("streams", "FRAGMENT") as library:
        library.define("clear_head(Tensor(a!) x) -> ()")
        library.impl("clear_head", lambda x: x[:8].zero_() is None or None, "CUDA")
        with side:
            torch.ops.streams.clear_head(x)
    x[8:] + 1
    assert found == []
    x + 1
    assert kinds(found) == ["stream-race"]


def test_tuning_waits_for_the_device(x, side, found):
    tuned = triton.autotune([triton.Config({}, num_warps=warps) for warps in (2, 4)], key=[])(write)
    for expected in ([], ["stream-race"]):
        with side:
            x.zero_()
        tuned[(1,)](x, 0, 1, 64)
        torch.cuda.synchronize()
        assert kinds(found) == expected


@pytest.mark.parametrize("is_fixed", [False, True])
def test_the_branches_of_a_graph(is_fixed, x, side, found):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        side.wait_stream(torch.cuda.current_stream())
        with side:
            fill(x)
        if is_fixed:
            torch.cuda.current_stream().wait_stream(side)
        x.add_(1)
        torch.cuda.current_stream().wait_stream(side)
    for _ in range(2):
        graph.replay()
    x + 1
    assert [lines(finding)[0] for finding in found] == ["x.add_(1)"] * (not is_fixed)


def test_a_replay_is_work_on_the_current_stream(x, side, found):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = x + 1
    with side:
        graph.replay()
    y.sum()
    assert [lines(finding) for finding in found] == [["y.sum()", "y = x + 1"]]


def exhaust_the_allowance(x):
    for _ in range(1001):
        x.add_(1)


def test_one_stream_is_watched_only_at_first():
    exhaust_the_allowance(torch.ones(4, device="cuda"))
    assert not any("operations" in subscriber.__module__ for subscriber in calls.mode.subscribers.handlers)
    assert not any("streams" in interposer.__module__ for interposer in events.interposers.handlers)


def test_race_with_work_from_before_the_stream_was_made(found):
    x = torch.ones(4, device="cuda")
    with getattr(torch.cuda, "stream".title())():  # no source says what is coming
        x.sum()
    assert [finding.kind for finding in found] == ["stream-race"]


@pytest.mark.parametrize("waits", [False, True])
def test_stream_that_may_race_with_unrecorded_work_is_not_checked(waits, monkeypatch):
    monkeypatch.setattr(recorder, "note_unchecked", (reasons := []).append)
    exhaust_the_allowance(x := torch.ones(4, device="cuda"))
    late = torch.cuda.Stream()
    if waits:
        late.wait_stream(torch.cuda.current_stream())
    with late:
        x.sum()
    assert len(reasons) == (not waits)


def test_memory_stays_flat(side, found):
    x = torch.zeros(1024, device="cuda")
    for step in range(400):
        side.wait_stream(torch.cuda.current_stream())
        with side:
            write[(1,)](x, 2 * step, 1, 1)
        torch.cuda.current_stream().wait_stream(side)
    with torch._C.DisableTorchFunction():
        trails = peek(storage_of(x)).history._trails.values()
    assert found == [] and len(trails) == 2 and all(len(trail.touches) <= 128 for trail in trails)


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_agree_with_a_brute_force_model(seed):
    """In the model, each action is a node that holds the set of all its ancestors."""
    chance = random.Random(seed)
    streams = [torch.cuda.default_stream(), torch.cuda.Stream(), torch.cuda.Stream()]
    tensors = [torch.zeros(24, device="cuda"), torch.zeros(24, device="cuda"), torch.zeros(24, pin_memory=True)]
    sinks = [torch.zeros(64, device="cuda") for _ in streams]
    events = [torch.cuda.Event(), torch.cuda.Event()]
    torch.cuda.synchronize()
    before, host, recorded, accesses = [set() for _ in streams], set(), [set() for _ in events], []
    for _ in range(60):
        own, other, event, which = (chance.randrange(n) for n in (3, 3, 2, 3))
        action = chance.choice(["access"] * 9 + ["record", "await", "await", "follow", "follow", "host"])
        with streams[own], triton_san.capture(suppress=True) as found:
            if action == "record":
                events[event].record()
                recorded[event] = before[own] | host
            elif action == "await":
                events[event].wait()
                before[own] |= recorded[event]
            elif action == "follow":
                streams[own].wait_stream(streams[other])
                before[own] |= before[other]
            elif action == "host":
                waits = [(events[event].synchronize, recorded[event]), (streams[other].synchronize, before[other])]
                wait, covered = chance.choice([*waits, (sinks[own][0].item, before[own])])
                wait()
                host |= covered
            else:
                first, step, length = chance.randrange(12), chance.randint(1, 3), chance.randint(1, 4)
                writes, by_kernel = chance.random() < 0.5, chance.random() < 0.5
                view = tensors[which][first : first + step * length : step]
                if by_kernel:
                    arguments = (tensors[which], *[sinks[own]] * (not writes), first, step, length)
                    (write if writes else read)[(1,)](*arguments)
                else:
                    view.mul_(2) if writes else view.sum()
                on_host = which == 2 and not by_kernel
                cells, ordered = {(which, first + step * i) for i in range(length)}, host | set()
                ordered |= set() if on_host else before[own]
                races = any(
                    number not in ordered and cells & earlier and (writes or wrote)
                    for number, (earlier, wrote) in enumerate(accesses)
                )
                assert bool(found) == races
                (host if on_host else before[own]).add(len(accesses))
                accesses.append((cells, writes))
        assert action == "access" or found == []
    torch.cuda.synchronize()
