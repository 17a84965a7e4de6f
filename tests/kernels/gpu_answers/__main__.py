import json
import sys
from pathlib import Path

import numpy as np
import torch
import triton

from gpu_answers import NUMBERS, TEXTS, arithmetic, draws, rules

folder = Path(sys.argv[1])
numbers = {name: probe().cpu().numpy() for name, probe in (arithmetic.PROBES | draws.PROBES).items()}
np.savez_compressed(folder / NUMBERS, **numbers)
texts = {"recorded on": f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}"}
texts |= {name: probe() for name, probe in rules.PROBES.items()}
(folder / TEXTS).write_text(json.dumps(texts, indent=0) + "\n")
