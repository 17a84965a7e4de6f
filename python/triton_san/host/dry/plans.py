"""What a dry run works out once for a kernel, given which of its tensors are hollow."""

from collections.abc import Collection, Hashable
from functools import cached_property, partial

from triton_san import checks
from triton_san.abi import UNKNOWN_ORIGIN
from triton_san.analysis.batching import batch, gains_from_batches
from triton_san.analysis.dependence import Dependence
from triton_san.analysis.proof.prover import Doubt, Proof
from triton_san.analysis.slicing import Argument, SliceAnalysis, idle_axes, table_axes
from triton_san.host.dry.coverage import Coverage
from triton_san.ir.core import Kernel, Stack, walk
from triton_san.launch.execution import Executable

_PLANS = "_triton_san_dry_plans"


class DryPlan:
    def __init__(self, executable: Executable, arguments: tuple[Argument, ...]) -> None:
        assert executable.source
        self._executable, self._arguments, self._read = executable, arguments, executable.source.read
        analysis = SliceAnalysis(self._read(), arguments)
        self.is_asynchronous = any(op.name == "san.async" for op in walk(analysis.kernel.body))
        self.left_untrue, self.has_effects, self.entangled = (
            analysis.left_untrue,
            bool(analysis.effects),
            analysis.entangled(),
        )
        self.changes = [analysis.change_to(argument.storage) for argument in arguments]
        self.can_be_undone = UNKNOWN_ORIGIN not in analysis.changed
        self.guessed_accesses, self._guessed_values = analysis.guessed_accesses(), analysis.guessed_values()
        self._may_batch = analysis.are_effects_guessed and not self.entangled
        self.coverage = Coverage(executable.description, analysis.kernel)

        self.kernel = analysis.cut(None, with_effects=True)  # for the prover
        self._graph = Dependence(self.kernel.body)
        self.table_axes = table_axes(self.kernel, self._graph)
        ops = list(walk(self.kernel.body))
        used = {value for op in ops for value in op.inputs}
        self.is_repeatable = not any(  # whether a proof holds for any launch of the same sizes
            op.name in ("tile.ptr_to_int", "tile.int_to_ptr") or (op.name == "san.access" and used & set(op.results))
            for op in ops
        )
        self.proofs: dict[Hashable, Proof] = {}  # of launches that were clean
        self._variants: dict[Hashable, Executable] = {}
        self._idle: dict[Stack, list[int]] = {}

        description = executable.description
        self._taints = {Doubt(source.cause, description.sites[source.site].stack) for source in description.sources}

    def counts(self, doubt: Doubt) -> bool:
        """Whether such a fault would be a finding."""
        return checks.fault_facts(doubt.name).of_addresses or doubt.stack not in self._guessed_values

    def is_worth_pursuing(self, doubt: Doubt) -> bool:
        return self.counts(doubt) and (not checks.is_taint(doubt.name) or doubt in self._taints)

    def idle_axes(self, doubt: Doubt) -> list[int]:
        """Along these, the first program settles the doubt for all."""
        if checks.fault_facts(doubt.name).spans_operations:
            return []
        if doubt.stack not in self._idle:
            self._idle[doubt.stack] = idle_axes(self.kernel, self._graph, doubt.stack)
        return self._idle[doubt.stack]

    def variant(self, doubts: Collection[Doubt], with_effects: bool) -> Executable:
        """The slice of the kernel that settles some doubts."""
        needs_all = any(checks.fault_facts(doubt.name).spans_operations for doubt in doubts)
        judged = None if needs_all else frozenset(one.stack for one in doubts)
        if (judged, with_effects) not in self._variants:
            name = self._arguments, judged if judged is None else sorted(map(repr, judged)), with_effects
            cut = partial(self._cut, judged, with_effects)
            self._variants[judged, with_effects] = self._executable.derive(name, cut)
        return self._variants[judged, with_effects]

    @cached_property
    def batched(self) -> Executable | None:
        """A quicker way to the effects, if they all come from hollow data, and so have no fault that needs a run."""
        if self._may_batch and gains_from_batches(self._cut((), with_effects=True)):
            return self._executable.derive((self._arguments, "batched"), lambda: batch(self._cut((), True)))
        return None

    def _cut(self, judged: Collection[Stack] | None, with_effects: bool) -> Kernel:
        return SliceAnalysis(self._read(), self._arguments).cut(judged, with_effects)


def plan_for(executable: Executable, arguments: tuple[Argument, ...]) -> DryPlan:
    plans = vars(executable).setdefault(_PLANS, {})
    return plans.get(arguments) or plans.setdefault(arguments, DryPlan(executable, arguments))
