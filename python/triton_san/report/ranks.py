"""Which member of a distributed job this process is."""

import os
import sys


def own_ranks() -> list[int]:
    """Its rank, or nothing if it is in no such job."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return [distributed.get_rank()]
    rank = os.environ.get("RANK", "")
    return [int(rank)] if rank.isdecimal() and "WORLD_SIZE" in os.environ else []
