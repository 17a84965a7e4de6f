from triton_san.launch.driver import CPUDriver

__all__ = ["CPUDriver"]
