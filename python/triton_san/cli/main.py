"""The entry point: parses the command line, runs, writes the reports, and chooses the exit status."""

import argparse
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from triton_san.cli import both, command, explain, exploring, jupyter, project
from triton_san.cli.feed import Feed
from triton_san.cli.options import TOOLS, USAGE_STATUS, build_parser
from triton_san.installation import InstallationError
from triton_san.report import json_format, lcov, sarif
from triton_san.report.finding import Report, merge_reports

_TSAN_STATUS = 66


def _write_files(report: Report, options: argparse.Namespace) -> None:
    formats = (options.json, json_format.render), (options.sarif, sarif.render), (options.coverage, lcov.render)
    for path, render in formats:
        if path:
            try:
                path.write_text(render(report), encoding="utf-8", errors="surrogateescape")
            except OSError as error:
                raise OSError(f"cannot write the report {path}: {error.strerror}") from None


def _failure_status(report: Report, options: argparse.Namespace) -> int:
    if not (report.errors or (options.strict and (report.warnings or report.unchecked or not report.launches))):
        return 0
    if options.error_exitcode is not None:
        return options.error_exitcode
    return _TSAN_STATUS if report.tool == "tsan" else 1


def _read_report(path: Path) -> Report:
    try:
        return json_format.parse(path.read_bytes())
    except (OSError, ValueError) as error:
        raise OSError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def _claim_report_files(options: argparse.Namespace) -> None:
    """Refuses a bad path before the run, and leaves no earlier run's report to be taken for this one's."""
    paths = list(filter(None, (options.json, options.sarif, options.coverage, options.log_file)))
    for path in paths:
        try:
            path.open("w").close()
        except OSError as error:
            raise OSError(f"cannot write the report {path}: {error.strerror}") from None
    files = [path.resolve() for path in paths if path.is_file()]
    if len(set(files)) < len(files):
        raise OSError("--json, --sarif, --coverage and --log-file each need a file of their own")


def _run(options: argparse.Namespace) -> int:
    merged = merge_reports(list(map(_read_report, options.reports))) if options.tool == "merge" else None
    baseline = None
    if options.baseline or options.write_baseline:
        from triton_san.cli.baselines import Baseline

        baseline = Baseline(options)
    _claim_report_files(options)
    feed = Feed(options, baseline.screen if baseline else None)
    try:
        run = both.run if options.tool == "all" else command.run
        outcome = command.Outcome(0, merged) if merged else run(options, feed)
    except (InstallationError, OSError) as error:
        _write_files(Report(options.tool, unchecked=[str(error)]), options)
        raise
    report = baseline.apply(outcome.report) if baseline else outcome.report
    with ExitStack() as afterwards:  # each step is taken even if the one before it failed, and the text goes first
        afterwards.callback(_write_files, report, options)
        afterwards.callback(feed.finish, report)
        if baseline and baseline.is_written:
            baseline.write(outcome, report)
            report = replace(report, findings=[])
    return outcome.status or _failure_status(report, options)


def _explaining_failure(work: Callable[[], int]) -> int:
    try:
        return work()
    except (InstallationError, OSError) as error:
        print(f"triton-san: {error}", file=sys.stderr)
        return USAGE_STATUS


def main(arguments: Sequence[str] | None = None) -> int:
    parser = build_parser()
    options = parser.parse_args(arguments)
    if options.tool == "doctor":
        from triton_san.cli import doctor  # reading package metadata is slow to import

        return doctor.run()
    if options.tool == "explain":
        return explain.run(options.kind)
    if options.tool == "jupyter":
        return _explaining_failure(lambda: jupyter.register(TOOLS, options.prefix))
    try:
        project.apply(parser, sys.argv[1:] if arguments is None else arguments, options)
        exploring.check_limits(options)
    except ValueError as error:
        parser.exit(USAGE_STATUS, f"triton-san: {error}\n")
    if options.tool == "tsan" and options.dry_run:
        parser.error("--dry-run finds no races, since it moves no data: use it with asan, and run tsan at a small size")
    if hasattr(options, "command"):
        options.command = options.command[options.command[:1] == ["--"] :]
        if not options.command:
            parser.error(f"{options.tool} needs a command to run")
    return _explaining_failure(lambda: _run(options))
