"""A real Jupyter kernel, registered by the command."""

import pytest
from jupyter_client.manager import start_new_kernel

DEFINITION = """\
import torch, triton, triton.language as tl

@triton.jit
def fill(out_ptr):
    tl.store(out_ptr + tl.arange(0, 4), 1.0)
"""
LAUNCH = "fill[(1,)](torch.zeros({}, device='cuda'))"


@pytest.fixture
def cell(san, folder, monkeypatch):
    """Runs a cell, and gives what appears under it."""
    monkeypatch.setenv("JUPYTER_PATH", str(folder / "share/jupyter"))
    for name in ("JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(folder / name))
    assert "triton-san-tsan" in san("jupyter", "--prefix", folder, report=False).out
    manager, client = start_new_kernel(startup_timeout=600, kernel_name="triton-san-asan")

    def run(code, interrupts=False):
        shown = []

        def show(message):
            shown.append(message["content"].get("text") or message["content"].get("ename", ""))
            if interrupts and "error[" in shown[-1]:
                manager.interrupt_kernel()

        client.execute_interactive(code, output_hook=show, timeout=600, stop_on_error=False)
        return "".join(shown)

    yield run
    client.stop_channels()
    manager.shutdown_kernel()


def test_findings_appear_under_their_cells(cell):
    assert cell(DEFINITION) == cell(LAUNCH.format(4)) == ""
    shown = cell(f"print('before', flush=True)\nfor _ in range(3): {LAUNCH.format(3)}\nprint('after')")
    assert shown.startswith("before\nerror[out-of-bounds]") and shown.endswith("after\n") and shown.count("error[") == 1
    assert "--> Cell In[1]:5:5 in fill" in shown and " 5 |     tl.store(out_ptr + tl.arange(0, 4), 1.0)\n" in shown
    assert "launched at Cell In[3]:2 " in shown

    # The same fault again, long before the cell would end
    assert cell(f"{LAUNCH.format(3)}\nwhile True: pass", interrupts=True).endswith("KeyboardInterrupt")
    assert "error[assertion]" in cell("!python pretend.py assertion")
    assert cell("print(1)") == "1\n"
