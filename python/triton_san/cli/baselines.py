"""What --baseline and --write-baseline do before and after a run. report/baseline.py has the file and its matching."""

import argparse
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from triton_san.cli.command import CommandResult
from triton_san.report import baseline
from triton_san.report.finding import Finding, Report, merge_findings
from triton_san.report.suppressions import is_sought
from triton_san.report.text import counted

_SIGNALLED = 128


def _replace_atomically(path: Path, data: bytes) -> None:
    target = path.resolve()  # a link stays a link
    with tempfile.TemporaryDirectory(prefix=".triton-san-", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def _with_known_findings(report: Report) -> Report:
    """Undoes the baseline of a report that was read from a file."""
    sections = dict(report.sections)
    known = baseline.known_findings(sections.pop("baseline")) if "baseline" in sections else []
    return replace(report, findings=merge_findings(report.findings + known), sections=sections)


def _has_run(entry: baseline.Entry, report: Report) -> bool:
    """Whether the run launched the entry's kernel, and not just another of that name."""
    in_kernel = [
        frame for site in entry.sites for frame in (site, *site.called_from)[-1:] if frame.function in entry.kernel
    ]
    name, file = (in_kernel[0].function, in_kernel[0].file) if in_kernel else (entry.kernel, "")
    labels = (label.rpartition(":")[0].partition(" (") for label in report.kernels)
    return any(one == name and f"/{path}".endswith(f"/{file}" if file else "") for one, _, path in labels)


class Baseline:
    """Raises OSError for a file that can't serve, so that the command doesn't run in vain."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self.is_written = options, bool(options.write_baseline)
        self._path: Path = options.write_baseline or options.baseline
        others = (value for name, value in vars(options).items() if not name.endswith("baseline"))
        if any(isinstance(other, Path) and other.resolve() == self._path.resolve() for other in others):
            raise OSError(f"the baseline {self._path} needs a file of its own")
        entries = self._read_for_writing() if self.is_written else self._read()
        self._ledger = baseline.Ledger(entries)
        options.accepts_all = self.is_written
        options.baseline_entries = [] if self.is_written else msgspec.to_builtins(entries)

    def _read(self) -> list[baseline.Entry]:
        try:
            return baseline.read(self._path)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise OSError(f"cannot read the baseline {self._path}: {cause}; --write-baseline makes one") from None

    def _read_for_writing(self) -> list[baseline.Entry]:
        target = self._path.resolve()
        if target.exists() and not target.is_file():
            raise OSError(f"cannot write the baseline {self._path}: it is not a plain file")
        try:
            tempfile.TemporaryFile(dir=target.parent).close()
            return baseline.read(target) if target.exists() and target.stat().st_size else []
        except OSError as error:
            raise OSError(f"cannot write the baseline {self._path}: {error.strerror}") from None
        except ValueError as error:
            raise OSError(f"will not replace the baseline {self._path}: {error}; mend it or remove it") from None

    def screen(self, finding: Finding) -> Finding | None:
        """The finding as it is reported, if it is."""
        if self.is_written:
            return finding
        return None if self._ledger.entries_of(finding) else self._ledger.as_new(finding)

    def _is_sought(self, entry: baseline.Entry, report: Report) -> bool:
        # Each sanitizer names itself in its own reports.
        other = {"asan": "ThreadSanitizer", "tsan": "AddressSanitizer"}.get(report.tool)
        is_other_tools = bool(other and entry.message.startswith(other))
        return is_sought(entry.kind, report.tool, vars(self._options)) and not is_other_tools

    def apply(self, report: Report) -> Report:
        report = _with_known_findings(report)
        if self.is_written:
            return report
        known = [finding for finding in report.findings if self._ledger.entries_of(finding)]
        unmatched = (
            (one, _has_run(one, report) or not one.kernel)
            for one in self._ledger.unmatched
            if self._is_sought(one, report)
        )
        sections = report.sections | {"baseline": baseline.to_section(known, unmatched)}
        return replace(report, findings=list(filter(None, map(self.screen, report.findings))), sections=sections)

    def write(self, outcome: CommandResult, report: Report) -> None:
        """Keeps the entries that still match, with their reasons, and those that the run can't speak for."""
        has_failed_early = outcome.status > _SIGNALLED or (outcome.status and not report.launches)
        if not outcome.is_cut_short and not has_failed_early:
            entries = [
                one
                for finding in report.findings
                for one in self._ledger.entries_of(finding) or [baseline.entry_for(finding)]
            ]
            entries += [
                one for one in self._ledger.unmatched if not (self._is_sought(one, report) and _has_run(one, report))
            ]
            try:
                _replace_atomically(self._path, baseline.render(entries))
            except OSError as error:
                raise OSError(f"cannot write the baseline {self._path}: {error.strerror}") from None
            fate = f"now accepts {counted(len(entries), 'finding')}"
        else:
            fate = "is left as it was, since the command did not get to its end"
        with suppress(OSError):
            print(f"\ntriton-san: the baseline {self._path} {fate}", file=sys.stderr)
