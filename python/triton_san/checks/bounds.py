"""Accesses that go where they must not. runtime/checks/bounds.h judges the lanes."""

import ctypes

from triton_san.checks.check import Check, Explainer
from triton_san.description import KernelSite
from triton_san.diagnosis import verdicts
from triton_san.diagnosis.accesses import stray_finding
from triton_san.diagnosis.facts import Fault, LaunchFacts, Reach, noun_of
from triton_san.diagnosis.tensors import TensorFacts
from triton_san.hooks import lifetimes
from triton_san.process import runtime
from triton_san.report import kinds
from triton_san.report.finding import Finding
from triton_san.report.text import counted

_NULL_PAGE = 4096


def _landing(launch: LaunchFacts, fault: Fault[Reach], own: TensorFacts) -> list[str]:
    for address in (fault.details.address, fault.details.lowest, fault.details.highest):
        for other in launch.tensors:
            if address in other.storage and other.storage != own.storage:
                return [f"it lands in the argument `{other.name}`, at {other.element_at(address)}"]
    return []


def _advice(site: KernelSite, fault: Fault[Reach], tensor: TensorFacts) -> str | None:
    lanes, count = fault.lanes, sum(last - first + 1 for first, last in fault.lanes)
    if any(stride == 0 and extent > 1 for extent, stride in zip(tensor.shape or (), tensor.strides, strict=True)):
        return f"`{tensor.name}` is expanded, with a stride of 0: use its strides, or pass it .contiguous()"
    is_masked = site.access and site.access.masked
    is_tail = lanes[0][0] > 0 and lanes[-1][1] == site.traits.lanes - 1
    if not is_masked and is_tail:
        return f"this {noun_of(site)} has no mask"
    is_last_active = count == 1 and lanes[0][1] == fault.details.active[-1][1]
    if is_masked and site.shape and is_last_active and fault.details.address == tensor.storage.stop:
        return "the mask lets exactly one lane too many through"
    return None


def _was_freed(address: int) -> bool:
    """Whether ASan remembers freeing the allocation that holds the address."""
    process = ctypes.CDLL(None)
    if not hasattr(process, "__asan_locate_address") or not 0 < address < 1 << 47:
        return False
    begin, size, thread, trace = ctypes.c_uint64(), ctypes.c_size_t(), ctypes.c_int(), ctypes.c_void_p()
    pointer, one = ctypes.c_void_p(address), ctypes.c_size_t(1)
    if not process["__asan_get_free_stack"](pointer, ctypes.byref(trace), one, ctypes.byref(thread)):
        return False
    process["__asan_locate_address"](pointer, None, ctypes.c_size_t(0), ctypes.byref(begin), ctypes.byref(size))
    return 0 <= address - begin.value < size.value


def _stray_pointer(launch: LaunchFacts, fault: Fault[Reach]) -> Finding:
    """For what only the heap could judge."""
    address, through = fault.details.address, f"through {launch.target(fault.origin)}"
    if lifetime := lifetimes.find_freed(address):
        message = f"{through} touches a freed storage of {counted(lifetime.size, 'byte')}"
        help = "an address does not keep its tensor alive"
        return stray_finding("use-after-free", launch, fault, message, lifetime.notes(), help, "freed")
    if _was_freed(address):
        help = "--raw shows where it was allocated and freed"
        return stray_finding("use-after-free", launch, fault, f"{through} touches a freed storage", [], help, "freed")
    what = "is null" if 0 <= address < _NULL_PAGE else "reaches memory that belongs to no tensor"
    return stray_finding("out-of-bounds", launch, fault, f"{through} {what}", [], None)


def _out_of_bounds(launch: LaunchFacts, fault: Fault[Reach]) -> Finding:
    site, tensor = launch.kernel.sites[fault.site], launch.tensor(fault.origin)
    if not tensor or tensor.shape is None or _was_freed(tensor.storage.start):
        return _stray_pointer(launch, fault)
    if tensor.stand_in:
        message = f"touches `{tensor.name}`, a {tensor.stand_in} tensor, which has a shape and no memory"
        help = "give the kernel a tensor on the device; when tracing, put the launch in a custom operator"
        return stray_finding("out-of-bounds", launch, fault, message, [], help)
    if tensor.freed:
        message = f"touches `{tensor.name}` in a graph's replay, and that tensor has been freed"
        help = "a graph does not keep its tensors alive: keep the tensor, and copy_ new values into it"
        return stray_finding("use-after-free", launch, fault, message, tensor.freed.notes(), help, "freed")
    if not tensor.storage and 0 not in tensor.shape:
        message = f"touches `{tensor.name}`, whose storage has been freed by resizing it to nothing"
        return stray_finding("use-after-free", launch, fault, message, [], None, "freed")
    before = tensor.storage.start - fault.details.lowest
    past = fault.details.highest + site.traits.size - tensor.storage.stop

    def distance(bytes: int) -> str:
        return counted(bytes, "byte") if bytes % tensor.size else counted(bytes // tensor.size, "element")

    if not tensor.storage:
        message = f"touches `{tensor.name}`, which has no elements"
    elif past > 0:
        message = f"runs {distance(past)} past the end of `{tensor.name}`" + ", and before its start" * (before > 0)
    else:
        message = f"starts {distance(before)} before the start of `{tensor.name}`"
    return stray_finding(
        "out-of-bounds", launch, fault, message, _landing(launch, fault, tensor), _advice(site, fault, tensor)
    )


def _outside_view(launch: LaunchFacts, fault: Fault[Reach]) -> Finding:
    site, tensor = launch.kernel.sites[fault.site], launch.tensors[fault.origin]
    in_gap = tensor.coordinates(fault.details.address) is None
    message = f"touches the storage {'between' if in_gap else 'beside'} the elements of the view `{tensor.name}`"
    help = (
        f"`{tensor.name}` is not contiguous: use its strides, or pass it .contiguous()"
        if in_gap
        else _advice(site, fault, tensor)
    )
    return stray_finding("outside-view", launch, fault, message, [], help)


def _misaligned(launch: LaunchFacts, fault: Fault[Reach]) -> Finding:
    size = launch.kernel.sites[fault.site].traits.size
    message = f"of {size}-byte elements through {launch.target(fault.origin)} is misaligned"
    note = f"the address is {counted(fault.details.address % size, 'byte')} past a multiple of {size}"
    return stray_finding("misaligned-access", launch, fault, message, [note], None, "misaligned")


def _ask_asan(launch: LaunchFacts, fault: Fault[Reach]) -> str | None:
    traits, details = launch.kernel.sites[fault.site].traits, fault.details
    return verdicts.capture(lambda: runtime.call("ask_asan", details.pc, details.address, traits.size, traits.writes))


CHECK = Check(
    kinds=[kinds.OUT_OF_BOUNDS, kinds.OUTSIDE_VIEW, kinds.USE_AFTER_FREE, kinds.MISALIGNED_ACCESS],
    explainers={
        "out-of-bounds": Explainer(
            Reach, _out_of_bounds, confirm=_ask_asan, is_steady=True, of_addresses=True, derails=True
        ),
        "outside-view": Explainer(Reach, _outside_view, yields_to="out-of-bounds", is_steady=True, of_addresses=True),
        "misaligned-access": Explainer(Reach, _misaligned, is_steady=True, of_addresses=True, derails=True),
    },
)
