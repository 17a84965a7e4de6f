"""Hands the reproducers that a run's processes wrote to the user's folder. No file there is ever changed or removed."""

import filecmp
import itertools
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from triton_san.report.finding import Finding, Report
from triton_san.settings import REPRODUCERS_FOLDER


def claim(folder: Path) -> None:
    """Refuses a folder that can't serve, before the run."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise OSError(f"cannot write reproducers to {folder}: {cause}") from None


def _is_free_for(original: Path, copy: Path) -> bool:
    """Whether nothing has the copy's name, or only an earlier copy has."""
    return not (copy.is_symlink() or copy.exists()) or (copy.is_file() and filecmp.cmp(original, copy, shallow=False))


def _hand_over(script: Path, folder: Path) -> Path:
    originals = [script, *filter(Path.exists, [script.with_suffix(".bin")])]
    for number in itertools.count(1):
        stem = script.stem + f"-{number}" * (number > 1)
        copies = {original: folder / f"{stem}{original.suffix}" for original in originals}
        if all(_is_free_for(*pair) for pair in copies.items()):
            break
    for original, copy in copies.items():
        if not copy.exists():
            with original.open("rb") as source, copy.open("xb") as target:
                shutil.copyfileobj(source, target)
    return copies[script]


def deliver(report: Report, run_directory: Path, folder: Path) -> Report:
    """Returns the report with each finding's `reproducer` as a path in the folder."""

    def delivered(finding: Finding) -> Finding:
        if not finding.reproducer:
            return finding
        try:
            path = _hand_over(run_directory / REPRODUCERS_FOLDER / Path(finding.reproducer).name, folder)
        except OSError as error:
            note = f"its reproducer could not be written to {folder}: {error.strerror}"
            return replace(finding, reproducer="", notes=[*finding.notes, note])
        return replace(finding, reproducer=str(path))

    return replace(report, findings=list(map(delivered, report.findings)))
