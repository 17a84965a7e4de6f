"""Probes that run alike on a real GPU and under triton-san, and the answers that an H100 gave.

`python -m gpu_answers FOLDER`, from tests/kernels on a machine with an H100, records them again.
"""

import json
from pathlib import Path

import numpy as np

NUMBERS, TEXTS = "numbers.npz", "texts.json"


def load():
    folder = Path(__file__).parent
    with np.load(folder / NUMBERS) as numbers:
        return dict(numbers) | json.loads((folder / TEXTS).read_text())
