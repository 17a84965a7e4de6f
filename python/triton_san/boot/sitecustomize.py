"""Python imports this at start-up in every process under the triton-san command, which puts it on PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys

_SETTINGS = os.environ.get("TRITON_SAN_SETTINGS")
_ADVICE = (
    f"triton-san is not installed in {sys.executable}: install it there, or give triton-san plain `python`, "
    "which means its own interpreter"
)


def _tell_the_command(fact: str) -> None:
    """Writes a line of the journal, which the package would do if this Python had it."""
    import json

    folder = json.loads(_SETTINGS or "")["run_directory"]
    if os.path.isdir(folder):
        with open(os.path.join(folder, f"foreign-{os.getpid()}.jsonl"), "a") as journal:
            journal.write(json.dumps({fact: _ADVICE}) + "\n")


class _MissingPackage:
    """Stops a Python without triton-san from running kernels unchecked."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "triton" and importlib.machinery.PathFinder.find_spec(name):
            _tell_the_command("unchecked")
            sys.exit(_ADVICE)


def _run_the_shadowed_one() -> None:
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry or ".") != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


try:
    _run_the_shadowed_one()
finally:
    if _SETTINGS:
        try:
            from triton_san.host.activation import activate
        except ImportError:
            _tell_the_command("if_idle")
            sys.meta_path.insert(0, _MissingPackage)
        else:
            activate()
