"""A check is one module or package, and one line in the index."""

import shutil
from pathlib import Path

import triton_san

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_product_runs_without_a_check(san, folder):
    shutil.copytree(Path(triton_san.__file__).parent, package := folder / "copy/triton_san")
    for name in ("outputs", "streams"):
        shutil.rmtree(package / "checks" / name)
        index = package / "checks/__init__.py"
        index.write_text(index.read_text().replace(f'    "{name}",\n', ""))
    programs = [str(EXAMPLES / f"{name}.py") for name in ("unwritten_output", "stream_race", "buffer_overflow")]
    code = f"import runpy\nfor program in {programs}: runpy.run_path(program, run_name='__main__')"
    run = san("all", "python", "-c", code, env={"PYTHONPATH": package.parent})
    assert (run.status, run.kinds, run.report["unchecked"]) == (1, ["out-of-bounds"], []), run.err
    assert "Traceback" not in run.err
