"""Every kind of finding, declared once."""

from dataclasses import dataclass

ERROR, WARNING = "error", "warning"


@dataclass(frozen=True)
class Kind:
    name: str
    severity: str
    meaning: str
    two_sided: bool = False  # it is a pair of accesses, and is reported once for each pair

    @property
    def tools(self) -> list[str]:
        return [tool for tool, kinds in _FOUND_BY.items() if self in kinds]


_ADDRESS = (
    Kind("out-of-bounds", ERROR, "An active lane leaves the storage of the tensor that its pointer comes from."),
    Kind("outside-view", WARNING, "An active lane stays in the storage, but on no element of the view passed."),
    Kind("use-after-free", ERROR, "An active lane touches a storage that has been freed."),
    Kind("misaligned-access", ERROR, "An active lane's address is not a multiple of its element size."),
    Kind("integer-overflow", ERROR, "Signed arithmetic wrapped, and changed an active lane's address."),
    Kind("division-by-zero", ERROR, "The result of an integer division by zero reaches an address or a store."),
    Kind("uninitialized-value", WARNING, "A value that nothing wrote reaches an address or a store."),
    Kind("false-hint", WARNING, "A hint to the compiler states something untrue."),
    Kind("assertion", ERROR, "A device assertion fails."),
)
_THREAD = (
    Kind("data-race", ERROR, "Two programs touch one byte, one writes, and nothing orders them.", two_sided=True),
    Kind("same-value-race", WARNING, "Two unordered programs write the same values to one place.", two_sided=True),
    Kind("lane-conflict", ERROR, "Two lanes of one store write different values to one address."),
    Kind("missing-barrier", WARNING, "Lanes of one program share memory with no barrier between.", two_sided=True),
    Kind("deadlock", ERROR, "Every unfinished program waits on memory that none of them will change."),
)
_EITHER = (
    Kind("sanitizer-report", ERROR, "The sanitizer runtime reported a fault of its own, such as one in host code."),
)
_FOUND_BY = {"asan": _ADDRESS + _EITHER, "tsan": _THREAD + _EITHER}

KINDS = {kind.name: kind for kind in _ADDRESS + _THREAD + _EITHER}


def parse_kind(text: str) -> str:
    name = text.strip().lower().replace("_", "-")
    if name not in KINDS:
        raise ValueError(f"unknown kind {text.strip()!r}; the kinds are {', '.join(KINDS)}")
    return name
