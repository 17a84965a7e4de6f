"""Reading the comments with which Helion says where a statement came from."""

import sys
from types import ModuleType

from triton_san.host.compiled import helion
from triton_san.report.finding import Frame

GENERATED = """\
def _helion_gather(table, out):
    # src[model.py:2]: rows = ids + 1
    rows = ids + 1
    # src[model.py:3]: out = table[
    # src[model.py:4]:     rows]
    address = table + rows
    tl.load(address)
"""


def test_line_is_found_in_the_module_that_has_its_text(tmp_path, monkeypatch):
    for name, text in (
        ("other", "\n\nx = 1\n"),
        ("own", "def gather():\n    rows = ids + 1\n    out = table[\n rows]\n"),
    ):
        (tmp_path / name).mkdir()
        (file := tmp_path / name / "model.py").write_text(text)
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
        sys.modules[name].__file__ = str(file)
    (generated := tmp_path / "generated.py").write_text(GENERATED)
    places = [helion.places_of(Frame("_helion_gather", str(generated), line)) for line in (1, 3, 7)]
    assert places == [[], [("gather", str(file), 2)], [("gather", str(file), 3)]]
