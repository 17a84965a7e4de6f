"""A test function's seconds, shared among its parameter sets. They are kept in a file, for xdist's workers."""

from __future__ import annotations

import hashlib
from pathlib import Path

from triton_san import settings


class Budget:
    def __init__(self, function_id: str, seconds: float, sets: int) -> None:
        self.seconds, self._sets = seconds, sets
        name = hashlib.sha256(function_id.encode(errors="replace")).hexdigest()[:32]
        self._ledger = Path(settings.current().run_directory, f"{name}.budget")

    def _write(self, sets: int, seconds: float) -> None:
        with self._ledger.open("ab", buffering=0) as ledger:  # one write, so that processes don't interleave
            ledger.write(f"{sets} {seconds}\n".encode())

    def _totals(self) -> tuple[int, float]:
        rows = [line.split() for line in self._ledger.read_text().splitlines()] if self._ledger.exists() else []
        return sum(int(row[0]) for row in rows), sum(float(row[1]) for row in rows)

    def left(self) -> float:
        """What no parameter set has taken."""
        return max(self.seconds - self._totals()[1], 0)

    def take(self, most_rivals: int | None) -> float:
        """An even share of what is left, or more for a set that reached something new and so has fewer rivals."""
        waiting = max(self._sets - self._totals()[0], 1)
        share = self.left() / min(waiting, most_rivals or waiting)
        self._write(1, share)
        return share

    def settle(self, share: float, spent: float) -> None:
        self._write(0, spent - share)

    def pass_over(self) -> None:
        """For a parameter set that isn't explored."""
        self._write(1, 0)
