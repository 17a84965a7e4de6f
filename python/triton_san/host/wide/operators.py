"""Runs each of torch's operators on the twins too, after it has run on the real tensors."""

import threading
from contextlib import suppress
from functools import cache
from typing import Any

import torch
from torch import Tag, Tensor

from triton_san.device import operations
from triton_san.hooks import operators
from triton_san.hooks.arguments import Args, Kwargs, map_leaves, tensors_in
from triton_san.hooks.calls import TORCH_NAMESPACES, TRACED
from triton_san.hooks.effects import Effects, effects_of, has_python_kernel
from triton_san.hooks.unseen import unseen
from triton_san.host.wide.twins import BLANK, Lineage, Twin, Twins, after_write, is_plain, join, precision_of
from triton_san.launch.trials import in_trial
from triton_san.launch.wide import flat, view_like, wide_dtype

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_COPIES = ("clone", "_to_copy", "copy_", "copy")
_GATHERS = ("cat", "stack", "index", "index_select", "gather", "flip", "roll", "repeat", "tril", "triu")
_STEPS = ("round", "floor", "ceil", "trunc", "floor_divide", "bucketize", "searchsorted")
_RANKS = ("argmax", "argmin", "max", "min", "sort", "topk", "kthvalue", "median")  # these give indices too


class _Thread(threading.local):
    forwarded: Any = None  # the operator that is on its way to torch, and must not be seen again
    numbers: dict[float, tuple[float, Lineage]] = {}  # noqa: RUF012  # what `item` gave, among this call's arguments


thread = _Thread()


@cache
def _draws(operator: Any) -> bool:
    return Tag.nondeterministic_seeded in operator.tags


def _forward(operator: Any, args: Args, kwargs: Kwargs) -> Any:
    thread.forwarded = operator
    try:
        return operator(*args, **kwargs)
    finally:
        thread.forwarded = None


def _has_ties(effects: Effects, named: Kwargs, values: Tensor) -> bool:
    """Whether the indices that a ranking gives are one choice among several."""
    axis = named.get("dim", None if effects.name.startswith("arg") else -1)
    if not values.numel() or not values.dim() or named.get("stable"):
        return False
    descends = "max" in effects.name or (effects.name == "topk" and named.get("largest", True))
    ordered = (values.flatten() if axis is None else values.movedim(axis, -1)).sort(descending=descends).values
    ranked = named.get("k", 1 if effects.name[-3:] in ("max", "min") else ordered.shape[-1])
    return bool((ordered[..., 1:] == ordered[..., :-1])[..., :ranked].any())


class _Step:
    """One call of an operator, from before it runs until its twins are up to date."""

    def __init__(self, twins: Twins, operator: Any, args: Args, kwargs: Kwargs) -> None:
        self.twins, self.operator, self.args, self.kwargs = twins, operator, args, kwargs
        self.effects = effects_of(operator)
        self.named = self.effects.name_arguments(args, kwargs)
        self.read, self.written = list(self.effects.read(self.named)), list(self.effects.written(self.named))
        read, written = set(map(id, self.read)), set(map(id, self.written))
        given = list(tensors_in(self.named.values()))
        self.twin = {id(one): twins.of(one, id(one) in read, id(one) in written) for one in given if is_plain(one)}
        self.is_plain = all(id(one) in self.twin for one in given)
        self.lineage = join(self.twin[id(one)].lineage for one in self.read if id(one) in self.twin)

    def _widen(self, leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return self.twin[id(leaf)].view(leaf)
        if type(leaf) is float and leaf in thread.numbers:
            leaf, lineage = thread.numbers[leaf]
            self.lineage = join([self.lineage, lineage])
        return wide_dtype(leaf) if type(leaf) is torch.dtype else leaf

    def _run_wide(self, result: Any) -> Any:
        for tensor in self.written:  # an `out` may have been resized
            if len(self.twin[id(tensor)].values) * tensor.itemsize < tensor.untyped_storage().nbytes():
                self.twin[id(tensor)] = self.twins.of(tensor, False, True)
        args, kwargs = map_leaves(self._widen, (self.args, self.kwargs))
        if self.effects.name == "native_dropout":
            return args[0] * result[1] * (1 / (1 - args[1]) if args[1] < 1 and args[2] is not False else 1), result[1]
        if any(one.is_floating_point() for one in self.read):
            return self.operator(*args, **kwargs)
        usual = torch.get_default_dtype()  # it decides the type of floats that are made from integers, or from nothing
        torch.set_default_dtype(torch.float64)
        try:
            return self.operator(*args, **kwargs)
        finally:
            torch.set_default_dtype(usual)

    def _lineage_of(self, tensor: Tensor) -> Lineage:
        lineage, name = self.lineage, self.effects.name.rstrip("_")
        is_float, has_floats = tensor.is_floating_point(), any(one.is_floating_point() for one in self.read)
        if name in _STEPS or (has_floats and not is_float and tensor.dtype is not torch.bool and name in _COPIES):
            lineage = lineage._replace(is_stepped=True)
        if lineage.launches and precision_of(tensor.dtype) < lineage.fewest_bits:
            lineage = lineage._replace(fewest_bits=precision_of(tensor.dtype))
        gives_indices = name in _RANKS and tensor.dtype is torch.int64 and has_floats
        if gives_indices and _has_ties(self.effects, self.named, self._widen(self.read[0])):
            lineage = lineage._replace(is_stepped=True, has_ties=True)
        return lineage

    def _tags_of(self, tensor: Tensor) -> Tensor | None:
        """Returns the tags of the elements that a result's elements come from, where each comes from one."""
        tagged = [one for one in self.read if self.twin[id(one)].tags(one) is not None]
        if tagged and (self.effects.is_pointwise or self.effects.name in _COPIES):
            source = max(tagged, key=lambda one: (one.numel(), self.twin[id(one)].lineage.latest_tag))
            return self.twin[id(source)].tags(source)
        if not (tagged and self.effects.name in _GATHERS and tensor.is_floating_point()):
            return None

        def tags(leaf: Any) -> Any:
            if not (isinstance(leaf, Tensor) and leaf.is_floating_point()):
                return self._widen(leaf)
            found = self.twin[id(leaf)].tags(leaf)
            return torch.zeros(leaf.shape, dtype=torch.int64) if found is None else found

        return None if self.written else self.operator(*map_leaves(tags, self.args), **map_leaves(tags, self.kwargs))

    def _pass_on(self, tensor: Tensor, twin: Twin, kept: Lineage) -> None:
        tags = self._tags_of(tensor) if self.lineage.launches and tensor.dtype is twin.dtype else None
        twin.lineage = join([kept, self._lineage_of(tensor)])
        if tags is not None:
            with suppress(RuntimeError):  # they overlap, so they are the tensor's own already
                view_like(twin.all_tags(), tensor).copy_(tags)

    def _keep(self, real: Tensor, wide: Tensor) -> None:
        storage = real.untyped_storage()
        if wide.shape != real.shape:
            raise ValueError("its result has another shape in wide arithmetic")
        is_alike = wide.dtype is wide_dtype(real.dtype) and not real.is_complex() and wide.stride() == real.stride()
        if is_alike and real.nbytes == storage.nbytes() and wide.nbytes == wide.untyped_storage().nbytes():
            twin = Twin(self.twins, real.dtype, flat(wide.untyped_storage(), wide.dtype))
        else:
            twin = self.twins.copy_of(storage, real.dtype)
            twin.view(real).copy_(wide)
        self._pass_on(real, self.twins.attach(storage, twin), BLANK)

    def _note_write(self, tensor: Tensor) -> None:
        twin, storage = self.twin[id(tensor)], tensor.untyped_storage()
        self._pass_on(tensor, twin, BLANK if tensor.nbytes == storage.nbytes() else twin.lineage)
        after_write(twin, storage)

    def _take_draws(self, fresh: list[Tensor]) -> None:
        """Random numbers are inputs, which are exact as they are."""
        for tensor in fresh:
            storage = tensor.untyped_storage()
            self.twins.attach(storage, self.twins.copy_of(storage, tensor.dtype, self.lineage))
        for tensor in self.written:
            self.twins.of(tensor, False, True).view(tensor).copy_(
                view_like(flat(tensor.untyped_storage(), tensor.dtype), tensor)
            )
            self._note_write(tensor)

    def _follow(self, result: Any, fresh: list[Tensor]) -> None:
        if not self.is_plain or self.operator.namespace not in TORCH_NAMESPACES:
            raise NotImplementedError("it has no float64 form")
        if _draws(self.operator) and self.effects.name != "native_dropout":
            if "attention" not in self.effects.name:
                return self._take_draws(fresh)
            if self.named.get("dropout_p"):
                raise NotImplementedError("it draws random numbers")
        wanted = set(map(id, fresh))
        for real, wide in zip(tensors_in([result]), tensors_in([self._run_wide(result)]), strict=True):
            if id(real) in wanted:
                self._keep(real, wide)
        for tensor in self.written:
            self._note_write(tensor)

    def finish(self, result: Any) -> None:
        fresh = [one for one in tensors_in([result]) if is_plain(one) and not self.twins.find(one.untyped_storage())]
        if not (fresh or self.written):
            return
        try:
            self._follow(result, fresh)
        except Exception as error:  # of any kind, since torch has many and the real call has succeeded
            reason = (
                f"`{self.effects.name}` could not run on the twins: {str(error).strip().partition(chr(10))[0][:80]}"
            )
            for tensor in filter(is_plain, (*fresh, *self.written)):
                lineage = self.lineage._replace(lost=self.lineage.lost or reason)
                self.twins.lose(tensor.untyped_storage(), tensor.dtype, lineage)


class OperatorMirror:
    """The subscriber of the dispatch mode."""

    def __init__(self, twins: Twins) -> None:
        self._twins = twins

    def watching(self) -> operators.watching:
        return operators.watching(operators.OperatorStage.WIDE, self._see)

    def _see(self, operator: Any, types: Any, args: Args, kwargs: Kwargs) -> Any:
        if not TRACED.isdisjoint(types) or in_trial.get():
            return _forward(operator, args, kwargs)
        if any(kind.__torch_dispatch__ is not operators.PLAIN_DISPATCH for kind in types):
            return NotImplemented  # the subclass goes first, and what it does with plain tensors comes here
        if not isinstance(operator, torch._ops.OpOverload):
            return _forward(operator, args, kwargs)
        effects, twins = effects_of(operator), self._twins
        if effects.is_composite and operator.namespace == "aten" and not has_python_kernel(operator, "CUDA"):
            with self.watching():
                return operator._op_dk(_COMPOSITE, *args, **kwargs)
        if effects.touches_no_elements:
            return _forward(operator, args, kwargs)
        if effects.only_allocates:
            result = _forward(operator, args, kwargs)
            with unseen():
                if is_plain(result) and not twins.find(result.untyped_storage()):
                    twins.leave_blank(result.untyped_storage())
            return result
        with unseen(), operations.running(False):
            step = _Step(twins, operator, args, kwargs)
        steps, result = twins.steps, _forward(operator, args, kwargs)
        if twins.steps == steps:  # or else it is the program's own code, whose calls and launches were followed
            with unseen(), operations.running(False):
                step.finish(result)
        twins.steps += 1
        return result
