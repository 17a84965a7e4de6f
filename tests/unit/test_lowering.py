"""What lowering needs of llvmlite."""

import subprocess
import sys


def test_llvmlite_has_filled_its_escapes_before_any_thread_can_lower():
    program = "import triton_san.lowering.module, llvmlite.ir.values as v; print(len(*v._escape_string.__defaults__))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "256\n"
