from triton_san.compile.backend import CPUBackend

__all__ = ["CPUBackend"]
