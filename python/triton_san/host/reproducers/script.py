"""Puts a reproducer's script together, and writes it to the run's private directory."""

import hashlib
import re
import shlex
import textwrap
from pathlib import Path

from triton_san import settings
from triton_san.cards import arch_name
from triton_san.hooks.unseen import unseen
from triton_san.host.reproducers.definitions import CannotReproduceError, Definitions
from triton_san.host.reproducers.saving import SavedLaunch
from triton_san.host.reproducers.tensors import LOADER, TensorWriter
from triton_san.report.finding import Finding
from triton_san.report.kinds import KINDS, Fact
from triton_san.report.text import place, printable
from triton_san.settings import REPRODUCERS_FOLDER, Settings

_WIDTH = 116
_ALLOCATOR = 'triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))'


def _command(finding: Finding, saved: SavedLaunch) -> list[str]:
    """Has the options on which a finding may depend."""
    chosen, usual, kind = settings.current(), Settings(), KINDS[finding.kind]
    words = ["triton-san", next((tool for tool in chosen.tools if tool in kind.sought_by), chosen.tools[0])]
    words += [] if kind.by_default else ["--enable", kind.name]
    words += ["--arch", arch_name(chosen.arch)] if chosen.arch != usual.arch else []
    for name in ("timeout", "seed", "devices"):
        words += [f"--{name}", str(value)] if (value := getattr(chosen, name)) != getattr(usual, name) else []
    return words + ["--dry-run"] * any(memory.is_hollow for memory in saved.memories.values())


def _call(kernel: str, saved: SavedLaunch, arguments: list[str]) -> str:
    grid = saved.grid[: max(axis for axis, extent in enumerate(saved.grid, 1) if extent != 1 or axis == 1)]
    whole = f"{kernel}[{grid}]({', '.join(arguments)})"
    if len(whole) <= _WIDTH:
        return whole
    lines = [""]
    for argument in arguments:
        lines += [""] if lines[-1] and len(lines[-1]) + len(argument) > _WIDTH - 6 else []
        lines[-1] += f"{argument}, "
    return "\n".join([f"{kernel}[{grid}](", *(f"    {line.rstrip()}" for line in lines), ")"])


def _launch(finding: Finding, saved: SavedLaunch, definitions: Definitions, tensors: TensorWriter) -> str:
    kernel = definitions.name_for(saved.kernel, saved.kernel.__name__)
    arguments = [f"{name}={definitions.expression(tensors.argument(one))}" for name, one in saved.arguments.items()]
    options = [f"{name}={value!r}" for name, value in saved.options.items() if name not in saved.arguments]
    tensors.finish()
    staging = KINDS[finding.kind].staging
    named = (tensors.views[site.argument] for site in finding.sites if site.argument in tensors.views)
    if (tensor := next(named, None)) is None and "{tensor}" in staging:
        raise CannotReproduceError("its tensor is none of the kernel's arguments")
    launch, untuned = _call(kernel, saved, arguments + options), _call("tuned", saved, arguments)
    return staging.format(kernel=kernel, tensor=tensor, launch=launch, tuned_launch=untuned)


def write_script(finding: Finding, saved: SavedLaunch) -> str:
    """Returns the script's name. Its data, if it has any, is beside it and ends in `.bin`."""
    definitions = Definitions(reserved=["main", "load", "tuned", "weight", "loss"])
    is_any_floats = finding.has(Fact.SIZES_DECIDE) or finding.has(Fact.OF_PLACES)
    tensors = TensorWriter(definitions, needs_floats=not is_any_floats)
    with unseen():
        launch = _launch(finding, saved, definitions, tensors)
    body = [f"torch.cuda.set_device({saved.device})"] if saved.device else []
    body += [_ALLOCATOR] if saved.makes_descriptors else []
    body += ["torch.manual_seed(0)"] if any("torch.rand(" in statement for statement in tensors.statements) else []
    main = "def main():\n" + textwrap.indent(
        "\n".join([*body, *tensors.statements, launch, "torch.cuda.synchronize()"]), "    "
    )
    blocks = ["\n".join(definitions.imports), *definitions.blocks, *([LOADER] if tensors.data else []), main, "main()"]
    code = "\n\n\n".join(blocks) + "\n"
    digest = hashlib.sha256(code.encode(errors="backslashreplace") + repr(finding.identity).encode() + tensors.data)
    kernel = re.sub(r"[^A-Za-z0-9_]", "_", finding.kernel)[:80]
    script = Path(
        settings.current().run_directory, REPRODUCERS_FOLDER, f"{kernel}-{finding.kind}-{digest.hexdigest()[:8]}.py"
    )
    header = [
        "A reproducer that triton-san wrote. It runs on a GPU as it is, and this shows the finding again:",
        f"    {shlex.join([*_command(finding, saved), 'python', script.name])}",
        f"{finding.severity}[{finding.kind}]: {printable(finding.message)}",
        *(f"found at {place(site.stack[0])}" for site in finding.sites[:1] if site.stack),
    ]
    script.parent.mkdir(exist_ok=True)
    if tensors.data:
        script.with_suffix(".bin").write_bytes(tensors.data)
    script.write_text("".join(f"# {line}\n" for line in header) + "\n" + code, "utf-8", "backslashreplace")
    return script.name
