"""What launches, checks and the host share in one process. Nothing here imports torch or Triton."""
