"""What a dry run works out once for a kernel, given which of its tensors are hollow."""

from collections.abc import Collection, Hashable
from functools import partial

from triton_san.analysis.proof.prover import Doubt
from triton_san.analysis.slicing import Argument, Study, table_axes
from triton_san.ir.core import Kernel, Stack, walk
from triton_san.launch.execution import Executable

_OF_ADDRESSES = ("out-of-bounds", "outside-view", "misaligned-access", "integer-overflow")
_TAINTS = ("division", "shift", "masked")


class Plan:
    def __init__(self, executable: Executable, arguments: tuple[Argument, ...]) -> None:
        assert executable.source
        self._executable, self._arguments, self._read = executable, arguments, executable.source.read
        study = Study(self._read(), arguments)
        self.spoiled, self.changed, self.has_effects = study.spoiled, study.changed, bool(study.effects)
        self.guessed_accesses, self._guessed_values = study.guessed_accesses(), study.guessed_values()
        self.entangled = study.entangled()
        self.kernel = study.cut(None, with_effects=True)  # for the prover
        self.table_axes = table_axes(self.kernel)

        ops = list(walk(self.kernel.body))
        used = {value for op in ops for value in op.inputs}
        self.is_repeatable = not any(  # whether its proof holds for any launch of the same sizes
            op.name in ("tile.ptr_to_int", "tile.int_to_ptr") or (op.name == "san.access" and used & set(op.results))
            for op in ops
        )
        self.clean_launches: set[Hashable] = set()
        description = executable.description
        self._taints = {Doubt(source.cause, description.sites[source.site].stack) for source in description.sources}
        self._variants: dict[Hashable, Executable] = {}

    def counts(self, doubt: Doubt) -> bool:
        """Whether such a fault would be a finding."""
        return doubt.name in _OF_ADDRESSES or doubt.stack not in self._guessed_values

    def is_worth_pursuing(self, doubt: Doubt) -> bool:
        return self.counts(doubt) and (doubt.name not in _TAINTS or doubt in self._taints)

    def variant(self, doubts: Collection[Doubt], with_effects: bool) -> Executable:
        """The slice of the kernel that settles some doubts."""
        judged = None if any(doubt.name in _TAINTS for doubt in doubts) else frozenset(one.stack for one in doubts)
        if (judged, with_effects) not in self._variants:
            name = self._arguments, judged if judged is None else sorted(map(repr, judged)), with_effects
            self._variants[judged, with_effects] = self._executable.derive(
                name, partial(self._cut, judged, with_effects)
            )
        return self._variants[judged, with_effects]

    def _cut(self, judged: Collection[Stack] | None, with_effects: bool) -> Kernel:
        return Study(self._read(), self._arguments).cut(judged, with_effects)
