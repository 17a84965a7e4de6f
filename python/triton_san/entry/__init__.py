"""The `triton.backends` entry point. Triton imports `compiler` and `driver` from here in every process."""

import sys
from types import ModuleType

from triton_san import settings
from triton_san.compile import backend
from triton_san.launch import driver

# Programs written for TritonSan import the driver from where triton-shared puts it.
_LEGACY = "triton.backends.triton_shared"
if _LEGACY not in sys.modules:
    _package = sys.modules[_LEGACY] = ModuleType(_LEGACY)
    vars(_package).update(__path__=[], compiler=backend, driver=driver)
    sys.modules.update({f"{_LEGACY}.compiler": backend, f"{_LEGACY}.driver": driver})
    vars(sys.modules["triton.backends"]).setdefault("triton_shared", _package)

if settings.current().tool:  # `python -I` and the like skip our sitecustomize
    from triton_san.host.activation import activate

    activate()
