"""The mechanism of patches. tests/kernels/test_patches.py has the real table."""

import importlib
import sys
from importlib.machinery import PathFinder
from pathlib import Path

import pytest

from triton_san import patching
from triton_san.report.recorder import recorder


@pytest.fixture
def unchecked(tmp_path, monkeypatch):
    (tmp_path / "victim").mkdir()
    (tmp_path / "victim/__init__.py").touch()
    (tmp_path / "victim/late.py").write_text("class Box:\n    def size(self):\n        return 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(patching, "TABLE", [])
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(recorder, "note_unchecked", (reasons := []).append)
    yield reasons
    for name in ("victim", "victim.late", "victim.bare", "victim.bare.late"):
        sys.modules.pop(name, None)


def test_patch_waits_for_its_module_and_is_applied_once(unchecked):
    patches = patching.Patches()
    patches.wrap("victim.late:Box.size", "grow")(lambda stock, box: stock(box) + 1)
    patches.apply()
    importlib.import_module("victim")
    patches.apply()
    assert "victim.late" not in sys.modules
    assert importlib.import_module("victim.late").Box().size() == 2 and unchecked == []


def test_a_namespace_package_on_the_way_hides_no_module(unchecked, tmp_path):
    (tmp_path / "victim/bare").mkdir()
    (tmp_path / "victim/bare/late.py").write_text("size = 1\n")
    patches = patching.Patches()
    patches.replace("victim.bare.late:size", "grow")(lambda stock: stock + 1)
    patches.apply()
    assert importlib.import_module("victim.bare.late").size == 2 and unchecked == []


def test_an_import_hook_that_comes_later_hides_no_module(unchecked):
    class Hook:
        """One loader for all its modules, as pytest has."""

        def find_spec(self, name, path, target=None):
            if spec := name.startswith("victim") and PathFinder.find_spec(name, path):
                spec.loader = self
            return spec or None

        def create_module(self, spec):
            return None

        def exec_module(self, module):
            exec(Path(module.__file__).read_text(), vars(module))

    patches = patching.Patches()
    patches.wrap("victim.late:Box.size", "grow")(lambda stock, box: stock(box) + 1)
    patches.apply()
    sys.meta_path.insert(0, hook := Hook())
    late = importlib.import_module("victim.late")
    assert late.__loader__ is hook and late.Box().size() == 2 and unchecked == []


@pytest.mark.parametrize("target", ["victim.late:Box.gone", "victim.late:Gone.size", "victim.gone:Box.size"])
@pytest.mark.parametrize("optional", [False, True])
def test_missing_target_counts_as_not_checked(unchecked, target, optional):
    patches = patching.Patches()
    patches.wrap(target, "grow", optional=optional)(print)
    patches.apply()
    importlib.import_module("victim.late")
    complaint = f"this installation has no {target.replace(':', '.')}, which triton-san changes to grow"
    assert unchecked == ([] if optional else [complaint])
