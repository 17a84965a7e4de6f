"""Makes a kernel round as the chosen card does: its tensor cores, its approximate functions and its fused sums."""
