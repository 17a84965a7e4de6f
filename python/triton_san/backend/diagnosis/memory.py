"""Explains accesses that go where they must not."""

import ctypes

from triton_san import description
from triton_san.abi import Operation
from triton_san.backend import runtime, storages
from triton_san.backend.diagnosis import lane_map
from triton_san.backend.diagnosis.facts import Fault, Launch, noun_of
from triton_san.backend.diagnosis.tensors import TensorFacts
from triton_san.backend.diagnosis.verdicts import capture
from triton_san.report.finding import Finding
from triton_san.report.text import counted, place

_NULL_PAGE = 4096


def _finding(
    kind: str, launch: Launch, fault: Fault, message: str, notes: list[str], help: str | None, mark: str = "outside"
) -> Finding:
    site, tensor, details = launch.kernel.sites[fault.site], launch.tensor(fault.origin), fault.details
    is_known = tensor and tensor.shape is not None
    reach = (
        tensor.elements(details["lowest"], details["highest"])
        if tensor and is_known
        else f"address {details['address'] % 2**64:#x}"
    )
    return Finding(
        kind,
        launch.kernel.name,
        f"{noun_of(site)} {message}",
        [launch.access(fault)],
        notes=[f"{launch.where(fault)}: {reach}", *notes, *launch.tensor_notes(fault.origin)],
        lane_map=lane_map.draw(site.shape, fault.runs("active"), fault.runs(), mark),
        help=help,
    )


def _landing(launch: Launch, fault: Fault, own: TensorFacts) -> list[str]:
    for address in (fault.details[name] for name in ("address", "lowest", "highest")):
        for other in launch.tensors:
            if address in other.storage and other.storage != own.storage:
                return [f"it lands in the argument `{other.name}`, at {other.element_at(address)}"]
    return []


def _advice(site: description.Site, fault: Fault, tensor: TensorFacts) -> str | None:
    lanes, count = fault.runs(), sum(last - first + 1 for first, last in fault.runs())
    if any(stride == 0 and extent > 1 for extent, stride in zip(tensor.shape or (), tensor.strides, strict=True)):
        return f"`{tensor.name}` is expanded, with a stride of 0: use its strides, or pass it .contiguous()"
    is_tail = lanes[0][0] > 0 and lanes[-1][1] == site.rows * site.columns - 1
    if not site.facts["masked"] and is_tail:
        return f"this {noun_of(site)} has no mask"
    is_last_active = count == 1 and lanes[0][1] == fault.runs("active")[-1][1]
    if site.facts["masked"] and site.shape and is_last_active and fault.details["address"] == tensor.storage.stop:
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


def _stray_pointer(launch: Launch, fault: Fault) -> Finding:
    """For what only the heap could judge."""
    address, through = fault.details["address"], f"through {launch.target(fault.origin)}"
    if lifetime := storages.find_freed(address):
        events = {
            "allocated": lifetime.allocated_at,
            "its address was taken": lifetime.taken_at,
            "freed": lifetime.freed_at,
        }
        notes = [f"{event} at {place(frame)}" for event, frame in events.items() if frame]
        message = f"{through} touches a freed storage of {counted(lifetime.size, 'byte')}"
        help = "an address does not keep its tensor alive"
        return _finding("use-after-free", launch, fault, message, notes, help, "freed")
    if _was_freed(address):
        help = "--raw shows where it was allocated and freed"
        return _finding("use-after-free", launch, fault, f"{through} touches a freed storage", [], help, "freed")
    what = "is null" if 0 <= address < _NULL_PAGE else "reaches memory that belongs to no tensor"
    return _finding("out-of-bounds", launch, fault, f"{through} {what}", [], None)


def out_of_bounds(launch: Launch, fault: Fault) -> Finding:
    site, tensor = launch.kernel.sites[fault.site], launch.tensor(fault.origin)
    if not tensor or tensor.shape is None or _was_freed(tensor.storage.start):
        return _stray_pointer(launch, fault)
    if not tensor.storage and 0 not in tensor.shape:
        message = f"touches `{tensor.name}`, whose storage has been freed by resizing it to nothing"
        return _finding("use-after-free", launch, fault, message, [], None, "freed")
    before = tensor.storage.start - fault.details["lowest"]
    past = fault.details["highest"] + site.size - tensor.storage.stop

    def distance(bytes: int) -> str:
        return counted(bytes, "byte") if bytes % tensor.size else counted(bytes // tensor.size, "element")

    if not tensor.storage:
        message = f"touches `{tensor.name}`, which has no elements"
    elif past > 0:
        message = f"runs {distance(past)} past the end of `{tensor.name}`" + ", and before its start" * (before > 0)
    else:
        message = f"starts {distance(before)} before the start of `{tensor.name}`"
    return _finding(
        "out-of-bounds", launch, fault, message, _landing(launch, fault, tensor), _advice(site, fault, tensor)
    )


def _span(launch: Launch, fault: Fault) -> int:
    return fault.details["highest"] - fault.details["lowest"] + launch.kernel.sites[fault.site].size


def is_too_wide(launch: Launch, fault: Fault) -> bool:
    """Whether an access that a division by zero derails would leave its tensor with any other quotient too."""
    tensor = launch.tensor(fault.origin)
    return bool(
        fault.kind == "taint"
        and fault.details["in_address"]
        and launch.kernel.sources[fault.cause].cause == "division"
        and launch.kernel.sites[fault.site].facts.get("only_shifted")
        and tensor
        and 0 < len(tensor.storage) < _span(launch, fault)
    )


def too_wide(launch: Launch, fault: Fault) -> Finding:
    tensor = launch.tensors[fault.origin]
    spanned, held = _span(launch, fault) // tensor.size, len(tensor.storage) // tensor.size
    message = f"spans {counted(spanned, 'element')}, and the storage of `{tensor.name}` has only {held}"
    note = "a division by zero also shifts this access, but no quotient would bring it inside"
    return _finding("out-of-bounds", launch, fault, message, [note], None)


def outside_view(launch: Launch, fault: Fault) -> Finding:
    site, tensor = launch.kernel.sites[fault.site], launch.tensors[fault.origin]
    in_gap = tensor.coordinates(fault.details["address"]) is None
    message = f"touches the storage {'between' if in_gap else 'beside'} the elements of the view `{tensor.name}`"
    help = (
        f"`{tensor.name}` is not contiguous: use its strides, or pass it .contiguous()"
        if in_gap
        else _advice(site, fault, tensor)
    )
    return _finding("outside-view", launch, fault, message, [], help)


def misaligned(launch: Launch, fault: Fault) -> Finding:
    size = launch.kernel.sites[fault.site].size
    message = f"of {size}-byte elements through {launch.target(fault.origin)} is misaligned"
    note = f"the address is {counted(fault.details['address'] % size, 'byte')} past a multiple of {size}"
    return _finding("misaligned-access", launch, fault, message, [note], None, "misaligned")


def ask_asan(launch: Launch, fault: Fault) -> str | None:
    site, details = launch.kernel.sites[fault.site], fault.details
    return capture(
        lambda: runtime.library().ask_asan(
            details["pc"], details["address"], site.size, Operation(site.operation).writes
        )
    )
