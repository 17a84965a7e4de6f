"""`--reproducers`: for each finding in a launch, a script that shows it with only torch and the kernel's language.

Each kernel's latest launch is saved as it begins. When a finding names that kernel, the script and its data are
written to the run's private directory, under a name that is a digest of both. cli/reproducers.py hands them over.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from triton_san.host.reproducers.definitions import CannotReproduceError
from triton_san.host.reproducers.saving import SavedLaunch
from triton_san.host.reproducers.script import write_script
from triton_san.launch import events
from triton_san.launch.events import Launch, LaunchStage, Proceed
from triton_san.process.state import resettable
from triton_san.report.finding import Finding
from triton_san.report.kinds import KINDS, Fact
from triton_san.report.recorder import recorder

_MOST_KEPT_BYTES = 1 << 30  # of the copies of all saved launches

_latest: dict[str, SavedLaunch | Exception] = resettable({})  # by the kernel's name, oldest first
_asked: list[int] = resettable([])  # the id of the arguments that `_save` has just seen
_written: dict[Hashable, str] = resettable({})  # by a finding's identity


def _save(launch: Launch) -> None:
    name, _asked[:] = launch.executable.description.name, [id(launch.arguments)]
    _latest.pop(name, None)
    try:
        _latest[name] = SavedLaunch(launch)
    except Exception as error:  # it is told if the launch has a finding
        _latest[name] = error.with_traceback(None)
    while len(_latest) > 1 and sum(getattr(one, "copied_bytes", 0) for one in _latest.values()) > _MOST_KEPT_BYTES:
        del _latest[next(iter(_latest))]


def _save_unasked(launch: Launch, proceed: Proceed) -> None:
    """Saves a launch that did not come through Triton's launcher, such as a graph's replay."""
    if _asked != [id(launch.arguments)]:
        _save(launch)
    _asked.clear()
    proceed(launch)


def _write(finding: Finding) -> str:
    saved = _latest.get(finding.kernel)
    if isinstance(saved, Exception):
        raise saved
    if not saved or ((finding.grid or finding.has(Fact.REFUSES_LAUNCH)) and finding.grid != list(saved.grid)):
        raise CannotReproduceError("its launch's arguments are not at hand")
    return write_script(finding, saved)


def _with_reproducer(finding: Finding) -> Finding:
    if finding.invented or not finding.kernel or not KINDS[finding.kind].staging:  # an invented run wrote its own
        return finding
    try:
        if finding.identity not in _written:
            _written[finding.identity] = _write(finding)
    except Exception as error:
        reason = error if isinstance(error, CannotReproduceError) else f"triton-san raised {error!r}"
        return replace(finding, notes=[*finding.notes, f"it has no reproducer, as {reason}"])
    return replace(finding, reproducer=_written[finding.identity])


def install() -> None:
    events.launch_asked.listen(_save)
    events.interpose(LaunchStage.REPRODUCERS, _save_unasked)
    recorder.rewriters.insert(0, _with_reproducer)  # the others rename the kernel's arguments
