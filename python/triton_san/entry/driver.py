from triton_san.backend.driver import CPUDriver

__all__ = ["CPUDriver"]
