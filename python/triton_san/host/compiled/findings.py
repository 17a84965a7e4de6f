"""Leads a finding in a generated kernel back to the user's code, and sets aside what Inductor does on purpose."""

import linecache
import re
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import FrameType

import msgspec

from triton_san.host.compiled import helion, origins
from triton_san.host.compiled.inductor import cache_folder
from triton_san.process.state import resettable
from triton_san.report import kinds
from triton_san.report.finding import Finding, Frame, Site, is_generated
from triton_san.report.kinds import WARNING, Fact
from triton_san.report.recorder import SetAside, recorder

# A line that moves a value, and what it uses besides: a condition or an address
_COPY = re.compile(r"(\w+ = tl\.where\(|tl\.store\()(?P<uses>[^,]*)|\w+ = (\w+\.to|tl\.broadcast_to)\(")
_ASKS_FOR_A_COPY = re.compile(r"clone|as_strided|contiguous|reshape|flatten|copy|\.to\(")

Places = list[tuple[str, str, int]]


@dataclass(frozen=True)
class _KernelCall:
    """The comment that origins.py puts above the call of a kernel."""

    call: Places = field(default_factory=list)
    lines: list[tuple[Places, list[int]]] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)
    is_own: bool = False
    statement: str = ""  # the call itself

    def places_of(self, generated: Frame) -> Places:
        key = origins.line_key(generated.source)
        return next((places for places, keys in self.lines if key in keys), self.call) or helion.places_of(generated)


_latest_calls: dict[str, _KernelCall] = resettable({})  # by the kernel's file, for a launch that a CUDA graph replays
_copies: dict[tuple[str, str, int], Finding] = resettable({})  # the first of each kind in the copies for a line


def _running_call() -> _KernelCall | None:
    frame: FrameType | None = sys._getframe()
    while frame and not (is_generated(frame.f_code.co_filename) and frame.f_code.co_name != "<module>"):
        frame = frame.f_back
    lines = linecache.getlines(frame.f_code.co_filename)[: frame.f_lineno] if frame else []
    if not lines or ".run(" not in lines[-1]:
        return None
    for line in map(str.strip, reversed(lines[:-1])):
        if line.startswith(origins.MARK):
            return replace(msgspec.json.decode(line.removeprefix(origins.MARK), type=_KernelCall), statement=lines[-1])
        if ".run(" in line:
            break
    return None


def _is_only_copied(load: Frame) -> bool:
    """Whether a loaded value is only stored again, as when a write to part of a tensor becomes a copy of all of it."""
    copies = {load.source.split()[0]}
    for line in map(str.strip, linecache.getlines(load.file)[load.line :]):
        if copies.isdisjoint(re.findall(r"\w+", line)):
            continue
        if not (found := _COPY.match(line)) or not copies.isdisjoint(re.findall(r"\w+", found["uses"] or "")):
            return False
        copies.add(line.split()[0])
    return True


def _is_deliberate(finding: Finding, call: _KernelCall) -> bool:
    """Whether Inductor generates such code on purpose, and it does no harm."""
    if finding.kind == kinds.OUTSIDE_VIEW.name:  # it addresses its own buffers by their storage
        return finding.sites[0].argument not in call.inputs
    if finding.kind == kinds.UNINITIALIZED_VALUE.name:
        return finding.severity == WARNING or _is_only_copied(finding.sites[0].stack[0])
    return finding.has(Fact.GENERATED_ON_PURPOSE)


def _lasting(frame: Frame) -> Frame:
    """A program may compile into a folder that it then removes."""
    file = Path(frame.file)
    if is_generated(frame.file) and not file.is_relative_to(cache_folder()):
        with suppress(OSError):
            cache_folder().mkdir(parents=True, exist_ok=True)
            return replace(frame, file=str(shutil.copy(file, cache_folder())))
    return frame


def _frames(places: Places) -> list[Frame]:
    return [Frame(*place, source=linecache.getline(*place[1:]).rstrip()) for place in places]


def _traced(site: Site, call: _KernelCall) -> Site:
    generated = next((frame for frame in site.stack if is_generated(frame.file)), None)
    if not generated:
        return site
    if site.stack[-1].function not in call.statement:  # a race between streams names an earlier launch too
        call = _KernelCall()
    stack = [*map(_lasting, site.stack), *_frames(call.places_of(generated))]
    return replace(site, stack=stack, argument=call.names.get(site.argument or "", site.argument))


def _with_users_words(finding: Finding, call: _KernelCall) -> Finding:
    def rename(text: str) -> str:
        return re.sub(r"\w+", lambda word: call.names.get(word[0], word[0]), text)

    sites = [replace(_traced(site, call), label=rename(site.label)) for site in finding.sites]
    added = (new.stack[len(old.stack) :] for old, new in zip(finding.sites, sites, strict=True))
    lines = dict.fromkeys(frames[0].source.strip() for frames in added if frames and frames[0].source)
    used = {site.argument for site in finding.sites}
    return replace(
        finding,
        message=rename(finding.message),
        sites=sites,
        notes=[
            *map(rename, finding.notes),
            *(f"the kernel calls {name} `{parameter}`" for parameter, name in call.names.items() if parameter in used),
            *(f"generated from `{line}`" for line in lines),
        ],
        help=None,  # it tells how to mend a kernel, which the user didn't write
    )


def _added_copy_at(finding: Finding, call: _KernelCall) -> Frame | None:
    """Returns the user's line for which Inductor copies a tensor, if the fault is in such a copy.

    It does so before a kernel or an operator that writes to a tensor whose old values it still needs.
    """
    access = next((site.stack[0] for site in finding.sites if site.access and site.stack), None)
    line = next(iter(_frames(call.places_of(access))), None) if access and is_generated(access.file) else None
    if not (access and line) or "clone" not in finding.kernel or _ASKS_FOR_A_COPY.search(line.source):
        return None
    return line if "tl.load(" not in access.source or _is_only_copied(access) else None


def _in_added_copy(finding: Finding, call: _KernelCall, line: Frame) -> Finding | SetAside:
    if finding.kind == kinds.OUTSIDE_VIEW.name:
        return SetAside("it is in a copy that Inductor added, which takes the gaps of a view along")
    worded = _with_users_words(finding, call)
    worded = replace(
        worded,
        message=f"in a copy that Inductor added, and not in your code: {worded.message}",
        notes=[note.replace("generated from", "Inductor makes the copy for", 1) for note in worded.notes],
        help="pass this line a contiguous tensor of its own, or keep the line out of torch.compile",
    )
    # Every shape compiles the copy anew, in a file and a kernel of its own.
    first = _copies.setdefault((finding.kind, line.file, line.line), worded)
    return replace(first, count=finding.count)


def _lead_back(finding: Finding) -> Finding | SetAside:
    frames = (frame for site in finding.sites if site.program for frame in site.stack)
    generated, call = next((frame for frame in frames if is_generated(frame.file)), None), _running_call()
    if call and call.is_own:
        return replace(finding, launched_at=Frame(*call.call[0])) if call.call else finding
    if not generated:
        return finding
    if helion.is_helions(generated):  # its user chooses the indices and masks
        return _with_users_words(finding, _KernelCall())
    call = _latest_calls[generated.file] = call or _latest_calls.get(generated.file, _KernelCall())
    if _is_deliberate(finding, call):
        return SetAside("Inductor generates such code on purpose")
    if line := _added_copy_at(finding, call):
        return _in_added_copy(finding, call, line)
    return _with_users_words(finding, call)


def install() -> None:
    recorder.rewriters.append(_lead_back)
