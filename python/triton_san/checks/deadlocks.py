"""Waits that never end. The scheduler notices the stall, and runtime/checks/deadlocks.h describes it."""

from dataclasses import dataclass

from triton_san.checks.check import Check, Explainer
from triton_san.diagnosis.accesses import value_at
from triton_san.diagnosis.facts import Fault, LaunchFacts
from triton_san.report import kinds
from triton_san.report.finding import Finding
from triton_san.report.text import counted

_WAITERS_NAMED = 4


@dataclass(frozen=True)
class _Stall:
    address: int
    value: int
    waiting: list[int]  # the first few programs
    waiting_count: int
    unstarted: int
    residents: int


def _explain(launch: LaunchFacts, fault: Fault[_Stall]) -> Finding:
    details, count = fault.details, fault.details.waiting_count
    named = [str(launch.position(program)) for program in details.waiting[:_WAITERS_NAMED]]
    element = launch.element(fault.origin, details.address)
    value = value_at(launch, fault.site, fault.origin, details.value)
    others = f" and {count - len(named)} more" if count > len(named) else ""
    notes = [f"waiting, of {launch.grid}: {', '.join(named)}{others}"]
    notes += [f"{counted(details.unstarted, 'program')} never started"] * bool(details.unstarted)
    is_card_full = bool(details.unstarted and details.residents)
    notes += [f"the card holds at most {details.residents} of these programs at once, and they all wait"] * is_card_full
    return Finding(
        "deadlock",
        launch.kernel.name,
        f"{counted(count, 'program')} {'waits' if count == 1 else 'wait'} for ever on {element}, which stays {value}",
        [launch.access(fault)],
        notes=notes + launch.tensor_notes(fault.origin),
        help="if they wait for a later program, launch no more than the card holds" if is_card_full else None,
    )


CHECK = Check(
    kinds=[kinds.DEADLOCK],
    explainers={"deadlock": Explainer(_Stall, _explain)},
)
