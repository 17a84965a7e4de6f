"""Makes torch look like a ROCm build, under `--arch gfx942` and `gfx950`. Its device is still called "cuda"."""

from triton_san.patching import Patches

_REASON = "look like a ROCm build"

patches = Patches()
patches.replace("torch.version:cuda", _REASON, adds=True)(lambda stock: None)
patches.replace("torch.version:hip", _REASON, adds=True)(lambda stock: "7.0.51831")
patches.replace("torch.version:rocm", _REASON, adds=True)(lambda stock: "7.0.0")
