"""The entry point: parses the command line, runs, writes the reports, and chooses the exit status."""

import argparse
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from triton_san.cards import arch_name, is_amd
from triton_san.cli import both, command, exploring, jupyter, outputs, project
from triton_san.cli.feed import Feed
from triton_san.cli.options import TOOLS, USAGE_STATUS, build_parser
from triton_san.installation import InstallationError
from triton_san.report import checkouts, json_format, manual
from triton_san.report.finding import Report, merge_reports
from triton_san.report.text import printable_lines

_TSAN_STATUS = 66


def _failure_status(report: Report, options: argparse.Namespace) -> int:
    if not (report.errors or (options.strict and (report.warnings or report.unchecked or not report.launches))):
        return 0
    if options.error_exitcode is not None:
        return options.error_exitcode
    return _TSAN_STATUS if report.tool == "tsan" else 1


def _read_shard(path: Path) -> Report:
    try:
        report = json_format.parse(path.read_bytes())
    except (OSError, ValueError) as error:
        raise OSError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if report.status and not (report.errors or report.unchecked):
        reason = f"the command of {path} failed with status {report.status}, so it may not have reached every launch"
        return replace(report, unchecked=[reason])
    return report


def _merge(paths: Sequence[Path]) -> Report:
    return replace(merge_reports(checkouts.in_one_checkout(list(map(_read_shard, paths)))), merged=True)


def _run(options: argparse.Namespace, arguments: Sequence[str]) -> int:
    merged = _merge(options.reports) if options.tool == "merge" else None
    baseline = None
    if options.baseline or options.write_baseline:
        from triton_san.cli.baselines import Baseline

        baseline = Baseline(options)
    outputs.claim(options, arguments)
    feed = Feed(options, baseline.screen if baseline else None)
    try:
        run = both.run if options.tool == "all" else command.run
        outcome = command.CommandResult(0, merged) if merged else run(options, feed)
    except (InstallationError, OSError) as error:
        outputs.write(Report(options.tool, unchecked=[str(error)]), options)
        raise
    report = baseline.apply(outcome.report) if baseline else outcome.report
    report = replace(report, status=outcome.status, root=checkouts.current_root())
    with ExitStack() as afterwards:  # each step is taken even if the one before it failed, and the text goes first
        afterwards.callback(outputs.write, report, options)
        afterwards.callback(feed.finish, report)
        if baseline and baseline.is_written:
            baseline.write(outcome, report)
            report = replace(report, findings=[])
    return outcome.status or _failure_status(report, options)


def _explaining_failure(work: Callable[[], int]) -> int:
    try:
        return work()
    except (InstallationError, OSError) as error:
        print(printable_lines(f"triton-san: {error}"), file=sys.stderr)
        return USAGE_STATUS


def main(arguments: Sequence[str] | None = None) -> int:
    parser = build_parser()
    arguments = sys.argv[1:] if arguments is None else arguments
    options = parser.parse_args(arguments)
    if options.tool == "doctor":
        from triton_san.cli import doctor  # reading package metadata is slow to import

        return doctor.run()
    if options.tool == "explain":
        print(manual.section(options.kind) if options.kind else manual.list_of_kinds())
        return 0
    if options.tool == "jupyter":
        return _explaining_failure(lambda: jupyter.register(TOOLS, options.prefix))
    try:
        project.apply(parser, arguments, options)
        exploring.check_limits(options)
    except ValueError as error:
        parser.exit(USAGE_STATUS, printable_lines(f"triton-san: {error}\n"))
    if options.tool == "tsan" and options.dry_run:
        parser.error("--dry-run finds no races, since it moves no data: use it with asan, and run tsan at a small size")
    if getattr(options, "wide", False) and (options.tool == "tsan" or options.dry_run):
        parser.error("--wide judges real values, so it needs asan or all, and no --dry-run")
    if hasattr(options, "command"):
        if others := [arch for arch in options.fit if is_amd(arch) != is_amd(options.arch)]:
            other, own = arch_name(others[0]), arch_name(options.arch)
            parser.error(f"programs launch other kernels on {other} than on {own}: give it as --arch, and not as --fit")
        options.command = options.command[options.command[:1] == ["--"] :]
        if not options.command:
            parser.error(f"{options.tool} needs a command to run")
    return _explaining_failure(lambda: _run(options, arguments))
