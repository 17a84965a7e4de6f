"""A script with no test function, which writes a file."""

from __future__ import annotations

import sys
from pathlib import Path

import torch
from explorable import careless_copy

LENGTH = 64


def main():
    Path(sys.argv[1]).write_text(str(len(careless_copy(torch.ones(LENGTH, device="cuda")))))


if __name__ == "__main__":
    main()
