"""The triton-san command. Nothing here imports torch or Triton."""
