from triton_san.backend.compiler import CPUBackend

__all__ = ["CPUBackend"]
