"""Every option, declared once with its help."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, TypeVar

from triton_san import __version__
from triton_san.cards import AMD_ARCHS, FIT_ARCHS, arch_name, is_amd
from triton_san.cli import exploring, project
from triton_san.report import suppressions
from triton_san.report.kinds import KINDS, parse_kind

T = TypeVar("T")

TOOLS = {
    "asan": "find memory faults, under AddressSanitizer",
    "tsan": "find races and deadlocks, under ThreadSanitizer",
}
USAGE_STATUS = 2


class _OptionParser(argparse.ArgumentParser):
    def format_help(self) -> str:
        tool = self.prog.rpartition(" ")[2]
        kinds = [
            f"  {kind.name:24}{kind.severity:9}{kind.meaning}{'' if kind.by_default else ' Needs --enable.'}"
            for kind in KINDS.values()
            if tool in (*kind.tools, "all")
        ]
        return super().format_help() + "\n".join(["\nkinds of finding:", *kinds, ""]) * bool(kinds)

    def error(self, message: str) -> NoReturn:
        if message.endswith("required: TOOL"):
            message = f"name a tool, {' or '.join(TOOLS)}, and then the command to run"
        self.exit(
            USAGE_STATUS,
            f"triton-san: {message}\nFor example: triton-san asan python prog.py. See `{self.prog} --help`.\n",
        )


def _checked(convert: Callable[[str], T]) -> Callable[[str], T]:
    def convert_or_explain(text: str) -> T:
        try:
            return convert(text)
        except (OSError, ValueError) as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert_or_explain


def _between(lowest: int, highest: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not text.isdecimal() or not lowest <= int(text) <= highest:
            raise argparse.ArgumentTypeError(f"expected a whole number from {lowest} to {highest}, not {text!r}")
        return int(text)

    return convert


def _seconds(text: str) -> float:
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", text) or not float(text):
        raise argparse.ArgumentTypeError(f"expected a number of seconds above 0, not {text!r}")
    return float(text)


def _architecture(text: str) -> int:
    if text.lower() in (amds := {arch_name(arch): arch for arch in AMD_ARCHS}):
        return amds[text.lower()]
    if not (found := re.fullmatch(r"(?:sm_?)?(\d{1,2})\.?(\d)[af]?", text.lower())):
        raise argparse.ArgumentTypeError(
            f"expected an NVIDIA architecture such as sm_80, or {' or '.join(amds)}, not {text!r}"
        )
    if is_amd(arch := int(found[1] + found[2])):
        raise argparse.ArgumentTypeError(f"there is no {text}; AMD's card is {arch_name(arch)}")
    return arch


def _cards(text: str) -> list[int]:
    archs = [_architecture(name.strip()) for name in text.split(",")]
    if unknown := [arch for arch in archs if arch not in (*FIT_ARCHS, *AMD_ARCHS)]:
        raise argparse.ArgumentTypeError(f"sm_{unknown[0]} is none of {', '.join(f'sm_{arch}' for arch in FIT_ARCHS)}")
    return list(dict.fromkeys(archs))


def add_report_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reports").add_argument
    add("--json", type=Path, metavar="FILE", help="also write the report as JSON")
    add("--sarif", type=Path, metavar="FILE", help="also write the report as SARIF 2.1.0")
    add("--html", type=Path, metavar="FILE", help="also write the report as one self-contained page")
    add("--coverage", type=Path, metavar="FILE", help="write which lines of which kernels ran, as LCOV")
    add(
        "--log-file", type=Path, metavar="FILE", help="write the text to FILE, and only its last line to standard error"
    )
    add("--full", action="store_true", help="show every finding in full, and not only the first few")
    add("--raw", action="store_true", help="show the sanitizer runtime's whole report of each finding")
    add("--strict", action="store_true", help="fail on warnings too, and if no kernel ran or something went unchecked")
    add("--baseline", type=Path, metavar="FILE", help="report and fail on only the findings that FILE doesn't list")
    add("--write-baseline", type=Path, metavar="FILE", help="list this run's findings in FILE, and fail on none")
    add(
        "--error-exitcode", type=_between(0, 255), metavar="N", help="the status for findings (1 for asan, 66 for tsan)"
    )


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what is checked").add_argument
    kinds = _checked(lambda text: [[parse_kind(kind), suppressions.ANY] for kind in text.split(",")])
    add(
        "--disable",
        dest="suppressions",
        action="extend",
        type=kinds,
        default=[],
        metavar="KIND",
        help="don't report this kind",
    )
    add(
        "--enable",
        dest="enabled",
        action="extend",
        type=_checked(lambda text: list(map(parse_kind, text.split(",")))),
        default=[],
        metavar="KIND",
        help="also report this kind, which is off by default",
    )
    add(
        "--suppressions",
        action="extend",
        type=_checked(lambda text: suppressions.read(Path(text))),
        metavar="FILE",
        help="don't report what the kind:pattern lines of FILE match",
    )
    add(
        "--kernel-name",
        dest="kernel_names",
        action="append",
        default=[],
        metavar="PATTERN",
        help="check only these kernels; * matches anything",
    )
    add(
        "--kernel-name-exclude",
        dest="excluded_kernel_names",
        action="append",
        default=[],
        metavar="PATTERN",
        help="don't check these kernels",
    )
    add(
        "--fit",
        action="extend",
        type=_cards,
        default=[],
        metavar="SM[,SM...]",
        help="check each launch against these cards' shared memory and other limits",
    )
    add("--autotune", choices=("all", "first"), default="all", help="which autotune configs to check (all)")
    add(
        "--smallest-cases",
        action="store_true",
        help="of each pytest function, run only the smallest parameter sets that reach its options and types",
    )
    add("--timeout", type=_seconds, metavar="SECONDS", help="end a launch that runs for longer, and report it")
    add("--eager", action="store_true", help="run torch.compile's functions eagerly, and check none of its kernels")
    add("--reproducers", metavar="DIR", help="write a script for each finding in a launch, which runs on a GPU too")
    add("--wide", action="store_true", help="run in float64 too, and judge every comparison; asan only")
    add("--halt", action="store_true", help="end the command at the first error")

    add = parser.add_argument_group("other inputs").add_argument
    add("--explore", action="store_true", help="run each test or script again with other sizes, options and values")
    add("--explore-budget", type=_seconds, metavar="SECONDS", help="how long to explore each test function (60)")
    add(
        "--input",
        type=_checked(exploring.check_input),
        metavar="CHANGES",
        help="run each test or script again with this one input, as a finding of --explore names it",
    )

    add = parser.add_argument_group("how kernels run").add_argument
    add("--threads", type=_between(1, 1024), metavar="N", help="worker threads (one for each core)")
    add("--seed", type=_between(0, 2**63 - 1), metavar="N", help="run the programs in another order, repeatably")
    add(
        "--arch",
        type=_architecture,
        default=90,
        metavar="SM",
        help="the GPU to stand in for (sm_90), or gfx942 or gfx950",
    )
    add("--dry-run", action="store_true", help="large tensors take no memory, and kernels compute addresses only")
    add("--devices", type=_between(1, 64), default=1, metavar="N", help="how many GPUs to stand in for (1)")
    add("--no-cuda", dest="cuda", action="store_false", help="don't stand in for a CUDA device")
    add("--instrument-all", action="store_true", help="have LLVM's own pass instrument every access; slow")
    add("--debug", action="store_true", help="compile kernels for gdb, with their variables")
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="COMMAND [ARG ...]", help="passed through untouched"
    )


def build_parser() -> argparse.ArgumentParser:
    parser = _OptionParser(
        prog="triton-san",
        description="Runs a program's Triton kernels on the CPU, and reports their faults.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"triton-san {__version__}")
    commands = parser.add_subparsers(dest="tool", required=True, metavar="TOOL")
    for tool, purpose in (TOOLS | {"all": "run the checks of both tools at once"}).items():
        usage = f"triton-san {tool} [options] COMMAND [ARG ...]"
        run = commands.add_parser(tool, help=purpose, description=purpose, usage=usage, allow_abbrev=False)
        add_report_options(run)
        _add_run_options(run)
        project.add_options(run)
    merge = commands.add_parser("merge", help="join the JSON reports of several runs", allow_abbrev=False)
    merge.add_argument("reports", nargs="+", type=Path, metavar="REPORT.json")
    add_report_options(merge)
    project.add_options(merge)
    explain = commands.add_parser("explain", help="print the manual's section on a kind of finding")
    explain.add_argument("kind", nargs="?", type=_checked(parse_kind), metavar="KIND", help="with none, list the kinds")
    jupyter = commands.add_parser("jupyter", help="register a Jupyter kernel for each tool", allow_abbrev=False)
    jupyter.add_argument("--prefix", type=Path, metavar="DIR", help="for the environment in DIR, and not for this user")
    commands.add_parser("doctor", help="show what is installed, and try each tool on a test kernel")
    return parser
