"""The table of the kinds of finding, with everything that other parts need to know of each."""

from dataclasses import dataclass
from enum import Flag, auto
from typing import Any

ERROR, WARNING = "error", "warning"
ASAN, TSAN, BOTH = ("asan",), ("tsan",), ("asan", "tsan")


class Fact(Flag):
    """What is true of every finding of a kind."""

    NONE = 0
    FOLLOWS_BAD_ADDRESS = auto()  # an access has it whenever another error has derailed its address
    SIZES_DECIDE = auto()  # it holds whatever floats the tensors have
    OUT_OF_RANGE = auto()  # it says that a number became a NaN or an infinity
    REFUSES_LAUNCH = auto()  # the launch raises, and a GPU runs nothing after it
    GENERATED_ON_PURPOSE = auto()  # Inductor's kernels have it by design
    OF_PLACES = auto()  # it concerns only which memory is touched, so made-up floats show it too
    SYMPTOM = auto()  # it judges a kernel's results, which any other fault of that kernel may have spoilt
    FROM_WIDE_RUN = auto()  # it takes arithmetic in float64 to tell it
    SPOILS_RESULTS = auto()  # a warning that explains a wrong result, as every error does
    SPOILS_WHEN_NEW = auto()  # a warning that correct kernels often have, so only an invented input's explains one


@dataclass(frozen=True)
class Kind:
    name: str
    severity: str
    meaning: str
    sought_by: tuple[str, ...]  # the tools that are meant to find it; a test's `expect=` holds under these
    also_seen_by: tuple[str, ...] = ()  # those that report it when they come across it
    two_sided: bool = False  # it is a pair of accesses, and is reported once for each pair
    by_default: bool = True  # if not, it takes --enable
    per_argument: bool = True  # one line gives a finding for each argument that it harms
    facts: Fact = Fact.NONE
    # What a reproducer does with the kernel and the faulty tensor, if there can be one; see host/reproducers/script.py
    staging: str = "{launch}"

    @property
    def tools(self) -> list[str]:
        return sorted(self.sought_by + self.also_seen_by)


KINDS: dict[str, Kind] = {}


def _declare(name: str, *fields: Any, **options: Any) -> Kind:
    KINDS[name] = Kind(name, *fields, **options)
    return KINDS[name]


OUT_OF_BOUNDS = _declare(
    "out-of-bounds",
    ERROR,
    "An active lane leaves the storage of the tensor that its pointer comes from.",
    ASAN,
    TSAN,
    facts=Fact.FOLLOWS_BAD_ADDRESS | Fact.SIZES_DECIDE,
)
OUTSIDE_VIEW = _declare(
    "outside-view",
    WARNING,
    "An active lane stays in the storage, but on no element of the view passed.",
    ASAN,
    facts=Fact.OF_PLACES | Fact.SPOILS_RESULTS,
)
USE_AFTER_FREE = _declare(
    "use-after-free", ERROR, "An active lane touches a storage that has been freed.", ASAN, TSAN, facts=Fact.OF_PLACES
)
MISALIGNED_ACCESS = _declare(
    "misaligned-access",
    ERROR,
    "An active lane's address is not a multiple of its element size.",
    ASAN,
    TSAN,
    facts=Fact.FOLLOWS_BAD_ADDRESS | Fact.SIZES_DECIDE,
)
INTEGER_OVERFLOW = _declare(
    "integer-overflow",
    ERROR,
    "Signed arithmetic wrapped, and changed an active lane's address.",
    ASAN,
    TSAN,
    per_argument=False,
    facts=Fact.SIZES_DECIDE,
)
DIVISION_BY_ZERO = _declare(
    "division-by-zero", ERROR, "The result of an integer division by zero reaches an address or a store.", ASAN
)
SHIFT_OUT_OF_RANGE = _declare(
    "shift-out-of-range",
    WARNING,
    "A shift by too much, or by less than 0, reaches an address or a store.",
    ASAN,
    facts=Fact.SPOILS_RESULTS,
)
UNINITIALIZED_VALUE = _declare(
    "uninitialized-value",
    ERROR,
    "A value that nothing wrote reaches an address or a store; a warning for a masked-off lane.",
    ASAN,
    facts=Fact.OF_PLACES | Fact.SPOILS_WHEN_NEW,
)
NAN_ORIGIN = _declare(
    "nan-origin",
    WARNING,
    "An operation makes a NaN that reaches a store.",
    ASAN,
    facts=Fact.OUT_OF_RANGE | Fact.SPOILS_RESULTS,
)
FLOAT_OVERFLOW = _declare(
    "float-overflow",
    WARNING,
    "Finite operands make an infinity that reaches a store.",
    ASAN,
    facts=Fact.OUT_OF_RANGE | Fact.SPOILS_RESULTS,
)
PADDING_IN_REDUCTION = _declare(
    "padding-in-reduction",
    WARNING,
    "Masked-off lanes change the result of a reduction.",
    ASAN,
    by_default=False,
    facts=Fact.SPOILS_RESULTS,
)
UNWRITTEN_OUTPUT = _declare(
    "unwritten-output",
    WARNING,
    "Torch computes on elements of a kernel's tensor that nothing wrote.",
    ASAN,
    facts=Fact.OF_PLACES | Fact.SYMPTOM | Fact.SPOILS_RESULTS,
    staging="{launch}\n{tensor}.float().sum()",
)
AUTOTUNE_RESIDUE = _declare(
    "autotune-residue",
    ERROR,
    "A result depends on what autotuning's trial runs left behind.",
    ASAN,
    staging="tuned = triton.autotune([triton.Config({{}}), triton.Config({{}}, num_stages=2)], key=[])({kernel})\n"
    "{tuned_launch}",
)
SAVED_TENSOR_WRITE = _declare(
    "saved-tensor-write",
    ERROR,
    "A kernel changes a tensor that autograd has saved and then uses.",
    ASAN,
    staging='weight = torch.ones((), device="cuda", requires_grad=True)\n'
    "loss = (weight * {tensor}).sum()\n"
    "{launch}\n"
    "loss.backward()",
)
WRONG_RESULT = _declare(
    "wrong-result",
    ERROR,
    "A kernel's output is wrong by more than rounding explains.",
    ASAN,
    facts=Fact.SYMPTOM | Fact.FROM_WIDE_RUN,
    staging="",
)
LOST_PRECISION = _declare(
    "lost-precision",
    WARNING,
    "A result is right in wide arithmetic, and rounding inside a kernel spoils it.",
    ASAN,
    per_argument=False,
    facts=Fact.SYMPTOM | Fact.FROM_WIDE_RUN,
    staging="",
)
FALSE_HINT = _declare(
    "false-hint", WARNING, "A hint to the compiler states something untrue.", ASAN, facts=Fact.GENERATED_ON_PURPOSE
)
ASSERTION = _declare("assertion", ERROR, "A device assertion fails.", ASAN, TSAN)
DATA_RACE = _declare(
    "data-race",
    ERROR,
    "Two programs touch one byte, one writes, and nothing orders them.",
    TSAN,
    two_sided=True,
    facts=Fact.SIZES_DECIDE,
)
SAME_VALUE_RACE = _declare(
    "same-value-race",
    WARNING,
    "Two unordered programs write the same values to one place.",
    TSAN,
    two_sided=True,
    facts=Fact.GENERATED_ON_PURPOSE,
)
LANE_CONFLICT = _declare(
    "lane-conflict",
    ERROR,
    "Two lanes of one store write different values to one address.",
    TSAN,
    facts=Fact.SIZES_DECIDE,
)
MISSING_BARRIER = _declare(
    "missing-barrier",
    WARNING,
    "Lanes of one program share memory with no barrier between.",
    TSAN,
    two_sided=True,
    facts=Fact.OF_PLACES,
)
ORDER_DEPENDENT_ATOMIC = _declare(
    "order-dependent-atomic", WARNING, "Several programs add floats to one address.", TSAN, by_default=False
)
ASYNC_RACE = _declare(
    "async-race",
    ERROR,
    "Memory is used while an asynchronous operation or another partition may use it, or with no proxy fence.",
    TSAN,
    ASAN,
    two_sided=True,
    facts=Fact.OF_PLACES,
)
DEADLOCK = _declare(
    "deadlock", ERROR, "Every unfinished program waits on memory that none of them will change.", TSAN, ASAN
)
TIMEOUT = _declare("timeout", ERROR, "A launch ran for longer than --timeout.", BOTH)
STREAM_RACE = _declare(
    "stream-race",
    ERROR,
    "Two streams, or a stream and the host, touch one byte, one writes, and no wait orders them.",
    TSAN,
    two_sided=True,
    facts=Fact.OF_PLACES,
    staging="torch.cuda.synchronize()\n"
    "torch.cuda.set_stream(torch.cuda.Stream())\n"
    "{launch}\n"
    "torch.cuda.set_stream(torch.cuda.default_stream())\n"
    "{tensor}.zero_()",
)
HOST_POINTER = _declare(
    "host-pointer",
    ERROR,
    "A kernel is given a tensor that is on the host or on another device.",
    ASAN,
    TSAN,
    facts=Fact.OF_PLACES,
)
LAUNCH_LIMIT = _declare(
    "launch-limit", ERROR, "A launch exceeds the card's limits.", BOTH, facts=Fact.OF_PLACES | Fact.REFUSES_LAUNCH
)
CRASH = _declare(
    "crash",
    WARNING,
    "With an input of --explore's, a kernel fails to compile or its caller raises by accident.",
    BOTH,
    staging="",
)
SANITIZER_REPORT = _declare(
    "sanitizer-report", ERROR, "The sanitizer runtime reported a fault of its own, such as one in host code.", BOTH
)


def parse_kind(text: str) -> str:
    name = text.strip().lower().replace("_", "-")
    if name not in KINDS:
        raise ValueError(f"unknown kind {text.strip()!r}; the kinds are {', '.join(KINDS)}")
    return name
