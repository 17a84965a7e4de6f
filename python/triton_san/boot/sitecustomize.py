"""Python imports this at start-up in every process under the triton-san command, which puts it on PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys


class _MissingPackage:
    """Stops a Python without triton-san from running kernels unchecked."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "triton":
            sys.exit(
                f"triton-san is not installed in {sys.executable}. Install it there, or run plain `python` under triton-san."
            )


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
    if "TRITON_SAN_SETTINGS" in os.environ:
        try:
            from triton_san.host.activation import activate
        except ImportError:
            sys.meta_path.insert(0, _MissingPackage)
        else:
            activate()
