"""The table of patches, against the torch and the Triton that are installed."""

from pathlib import Path

import triton_san
from triton_san.host import patches


def test_every_target_exists():
    assert len(patches.all_patches()) > 50
    assert [patch.target for patch in patches.find_missing()] == []


def test_index_lists_every_module_that_patches():
    root = Path(triton_san.__file__).parent
    files = (path for path in root.rglob("*.py") if "= Patches()" in path.read_text(encoding="utf-8"))
    assert {".".join(path.relative_to(root.parent).with_suffix("").parts) for path in files} <= set(
        patches.all_modules()
    )
