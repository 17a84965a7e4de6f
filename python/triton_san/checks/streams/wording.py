"""Words the findings of `stream-race`."""

from dataclasses import dataclass, replace

from triton_san.report.finding import Finding, Frame, Site
from triton_san.report.text import place


@dataclass(frozen=True)
class Party:
    """One side of a race."""

    what: str
    site: Site
    stream: str | None  # None is the host
    variable: str | None = None  # an expression that gives the stream
    kernel: str = ""
    launched_at: Frame | None = None

    @property
    def where(self) -> str:
        return f"on {self.stream or 'the host'}"

    @property
    def verb(self) -> str:
        return f"{self.site.access}s"


def _wait(later: Party, earlier: Party) -> str:
    awaited = earlier.variable or "OTHER"
    call = f"{later.variable or 'STREAM'}.wait_stream({awaited})" if later.stream else f"{awaited}.synchronize()"
    names = [f"STREAM is {later.stream}"] * bool(later.stream and not later.variable)
    names += [f"OTHER is {earlier.stream}"] * (not earlier.variable)
    return f"`{call}`" + f" ({' and '.join(names)})" * bool(names)


def _finding(message: str, later: Party, earlier: Party, notes: list[str], help: str) -> Finding:
    sites = [replace(party.site, label=party.where) for party in (later, earlier)]
    launches = [
        f"the {when} {party.what} was launched at {place(party.launched_at)}"
        for when, party in (("later", later), ("earlier", earlier))
        if party.launched_at
    ]
    return Finding("stream-race", later.kernel or earlier.kernel, message, sites, notes=notes + launches, help=help)


def race_finding(later: Party, earlier: Party, element: str, notes: list[str], awaited_at: Frame | None) -> Finding:
    """`awaited_at` is where the last event was recorded that the later stream has waited for on the earlier."""
    if awaited_at:
        notes = [f"{later.stream} has waited only for what came before {place(awaited_at)}", *notes]
    return _finding(
        f"{later.what} {later.verb} {element} {later.where} while {earlier.what} may still "
        f"{earlier.site.access} it {earlier.where}",
        later,
        earlier,
        notes,
        f"{_wait(later, earlier)} between the two would order them",
    )


def reuse_finding(freer: Party, user: Party, reused_at: Frame | None) -> Finding:
    """`freer` has the stream that the tensor was allocated on, or none if it is pinned."""
    recording = f"its `record_stream({user.variable or '...'})`, or " if freer.stream else ""
    return _finding(
        f"a tensor is freed for reuse {freer.where} while {user.what} may still {user.site.access} it {user.where}",
        freer,
        user,
        [f"the allocation at {place(reused_at)} may be given its memory"] if reused_at else [],
        f"before it is freed, call {recording}{_wait(freer, user)}",
    )
