"""Words the findings of `host-pointer`."""

from triton_san.diagnosis.tensors import TensorFacts
from triton_san.process.callers import host_site
from triton_san.report.finding import Finding
from triton_san.report.text import place


def stray_finding(kernel: str, tensor: TensorFacts, home: int | None, device: int) -> Finding:
    """`home` is the tensor's device, or None for the host."""
    where, help = (
        "the host, and not pinned",
        "a GPU refuses the launch: make the tensor on the device, or move it there",
    )
    if home is not None:
        where = f"cuda:{home}, and the launch is on cuda:{device}"
        help = "Triton launches on the current device: move the tensor, or launch under `torch.cuda.device(...)`"
    return Finding(
        "host-pointer",
        kernel,
        f"the argument `{tensor.name}` of `{kernel}` is on {where}",
        [host_site(argument=tensor.name)],
        notes=[tensor.describe(), *([f"allocated at {place(tensor.allocated_at)}"] if tensor.allocated_at else [])],
        help=help,
    )
