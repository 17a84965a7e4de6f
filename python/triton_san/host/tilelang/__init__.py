"""Runs TileLang's kernels through our pipeline. Nothing here is imported until the program imports TileLang."""
