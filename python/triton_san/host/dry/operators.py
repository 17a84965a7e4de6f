"""Runs each of torch's operators for real if that is cheap, and otherwise only gives its results their shapes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from triton_san.hooks import operators
from triton_san.hooks.arguments import Args, Kwargs, map_leaves, tensors_in
from triton_san.hooks.calls import TORCH_NAMESPACES
from triton_san.hooks.effects import effects_of
from triton_san.hooks.hollow import contents, holds_nothing, is_hollow, set_contents
from triton_san.hooks.storages import Contents
from triton_san.host.dry import answers, reads
from triton_san.host.dry.allocator import Allocator, Layout, holds_floats
from triton_san.host.dry.shapes import Operand, Prediction, predict
from triton_san.host.dry.usage import MemoryUsage

_Key = torch._C.DispatchKey
_TRACERS = [getattr(torch._C._TorchDispatchModeKey, name) for name in ("FAKE", "PROXY", "FUNCTIONAL")]
_MOST_ELEMENTS_READ = 1 << 24  # of hollow data, to give integers the values that they have for zeros
_WIDEST_ELEMENT = 16


def _is_plain(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.layout is torch.strided and not tensor.is_nested and torch._C._has_storage(tensor)


def _is_being_traced() -> bool:
    return bool(torch._C._len_torch_dispatch_stack()) and any(map(torch._C._get_dispatch_mode, _TRACERS))


def _is_hollow(tensor: Tensor) -> bool:
    return is_hollow(tensor.untyped_storage())


def _holds_nothing(tensor: Tensor) -> bool:
    return holds_nothing(tensor.untyped_storage())


def _mark_derived(tensor: Tensor) -> None:
    if not _is_hollow(tensor):
        set_contents(tensor.untyped_storage(), Contents.DERIVED)


class _OperatorCall:
    """One call of one of torch's own operators in a dry run."""

    def __init__(
        self, owner: "HollowOperators", operator: Any, args: Args, kwargs: Kwargs, operands: list[Tensor]
    ) -> None:
        self.owner, self.allocator = owner, owner.allocator
        self.operator, self.args, self.kwargs, self.operands = operator, args, kwargs, operands
        self.effects = effects_of(operator)
        named = self.effects.name_arguments(args, kwargs)
        self.written, self.read = list(self.effects.written(named)), list(self.effects.read(named))
        self.has_out = bool(self.effects.outs) or self.effects.resizes
        self.reads_hollow = any(map(_is_hollow, self.read))
        self.is_heavy = self.reads_hollow and any(self.allocator.is_costly(one.dtype, one.nbytes) for one in self.read)
        self.writes_hollow = any(map(_holds_nothing, self.written))

    def run(self) -> Any:
        name = self.effects.name
        if self.reads_hollow and name in ("equal", "allclose"):
            return name == "allclose" or self.args[0].shape == self.args[1].shape
        if self.reads_hollow and name == "_assert_async":
            return None
        if self.is_heavy and (verdict := answers.verdict(self.operator, self.args)) is not None:
            _mark_derived(verdict)
            return verdict
        if self._has_shape_from_hollow_data():
            reads.note_decision(f"the shape that `{name}` gives for hollow data")
        if name == "_local_scalar_dense" or self._is_surely_small():
            return self._run_for_real()
        if self.operator in answers.SHAPES and self.is_heavy and any(map(_holds_nothing, self.read)):
            with self.owner.watching():
                result = answers.SHAPES[self.operator](*self.args, **self.kwargs)
            for tensor in tensors_in((result,)):
                _mark_derived(tensor)
            return result
        if name == "index" and any(index is not None and index.dtype.itemsize == 1 for index in self.args[1]):
            with self.owner.watching():
                self.args = self.args[0], answers.without_masks(self.args[1])
        try:
            prediction = predict(self.operator, self.args, self.kwargs)
        except Exception as error:
            is_unknown = isinstance(error, NotImplementedError) or "meta" in str(error).lower()
            if (self.is_heavy or self.writes_hollow) and not is_unknown:
                raise
            return self._skip_update() if self.writes_hollow else self._run_for_real()
        return self._run_for_real() if self._is_cheap(prediction) else self._pretend(prediction)

    def _has_shape_from_hollow_data(self) -> bool:
        if not self.reads_hollow or torch.Tag.dynamic_output_shape not in self.operator.tags:
            return False
        is_masking = self.effects.name in ("index", "masked_select")
        masks = (one for one in tensors_in(self.args[1:]) if one.dtype.itemsize == 1)
        return self.kwargs.get("output_size") is None and (not is_masking or any(map(_is_hollow, masks)))

    def _is_surely_small(self) -> bool:
        """Spares most operations on small tensors the question to the meta device."""
        if self.is_heavy or self.writes_hollow or self.has_out:
            return False
        if self.written:
            return True
        shapes = {one.shape for one in self.operands if one.numel() != 1}
        if not self.effects.is_pointwise or len(shapes) > 1:
            return False
        size = _WIDEST_ELEMENT * max((shape.numel() for shape in shapes), default=1)
        return not (self.allocator.would_be_hollow(torch.float64, size) or self.allocator.is_large(torch.int8, size))

    def _is_cheap(self, prediction: Prediction) -> bool:
        made = (*prediction.new, *prediction.resized.values())
        if self.writes_hollow or any(self.allocator.would_be_hollow(one.dtype, one.bytes) for one in made):
            return False
        return not self.is_heavy or (
            self.effects.is_pointwise
            and not any(holds_floats(one.dtype) for one in (*made, *self.written))
            and all(one.numel() <= _MOST_ELEMENTS_READ for one in self.read)
        )

    def _run_for_real(self) -> Any:
        held = [one.untyped_storage().nbytes() for one in self.written]
        result = self.operator(*self.args, **self.kwargs)
        for tensor, size in zip(self.written, held, strict=True):
            storage = tensor.untyped_storage()
            if not size and storage.nbytes():
                self._count(tensor)
            if self.reads_hollow:
                _mark_derived(tensor)
            elif contents(storage) is Contents.DERIVED and self._overwrites(tensor):
                set_contents(storage, Contents.REAL)
        for tensor in tensors_in((result,)):
            if _is_plain(tensor) and not any(
                tensor.untyped_storage() is one.untyped_storage() for one in self.operands
            ):
                self._count(tensor)
                if self.reads_hollow:
                    _mark_derived(tensor)
        return result

    def _overwrites(self, tensor: Tensor) -> bool:
        is_whole = tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()
        return is_whole and not self.effects.resizes

    def _count(self, tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        sources = [] if self.effects.takes_device else [one.untyped_storage() for one in self.operands]
        self.owner.usage.add(storage, sources)
        if not holds_nothing(storage):
            self.allocator.note_real(storage, tensor.dtype)
        return tensor

    def _skip_update(self) -> Any:
        for tensor in self.written:
            _mark_derived(tensor)
        return self.written[0] if self.operator._schema.returns else None

    def _pretend(self, prediction: Prediction) -> Any:
        for number, layout in prediction.resized.items():
            tensor = self.operands[number]
            storage, offset = tensor.untyped_storage(), tensor.storage_offset()
            if offset * tensor.element_size() + layout.bytes > storage.nbytes():
                storage, offset = self._count(self.allocator.zeros(layout)).untyped_storage(), 0
            tensor.set_(storage, offset, layout.shape, layout.strides)
        for tensor in self.written:
            is_replaced = self.has_out or self.effects.ignores_first
            if is_replaced and self.reads_hollow and not _holds_nothing(tensor):
                tensor.zero_()
            _mark_derived(tensor)

        def build(part: Any) -> Any:
            if isinstance(part, Layout):
                return self._count(self.allocator.zeros(part))
            return self.operands[part.number] if isinstance(part, Operand) else part

        result = map_leaves(build, prediction.result)
        if self.effects.is_pointwise and isinstance(result, Tensor) and _holds_nothing(result):
            answers.note_flags(result, self.operator, self.args, self.kwargs)
        if distinct := answers.distinct_positions(self.effects.name, self.args, self.kwargs, result):
            positions, axis = distinct
            if not _holds_nothing(positions) and positions.dim():
                positions.movedim(axis, -1).copy_(torch.arange(positions.shape[axis]))
        return result


class HollowOperators:
    """One dry run's view of torch's operators. Beneath autograd, backward passes and optimizers are operators too."""

    def __init__(self, allocator: Allocator, usage: MemoryUsage) -> None:
        self.allocator, self.usage = allocator, usage
        self._is_paused = False

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Lets operators pass, while another dry run goes on inside this one."""
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def watching(self) -> operators.watching:
        return operators.watching(operators.OperatorStage.DRY_RUN, self._see)

    def _see(self, operator: Any, types: Any, args: Args, kwargs: Kwargs) -> Any:
        if self._is_paused or not isinstance(operator, torch._ops.OpOverload) or _is_being_traced():
            return operator(*args, **kwargs)
        types = [one for one in types if one.__torch_dispatch__ is not Tensor.__torch_dispatch__]
        if any(not issubclass(one, (FakeTensor, FunctionalTensor)) for one in types):
            return NotImplemented  # a subclass that wraps tensors goes first, and comes back with those
        with torch._C.DisableTorchFunction():
            operands = list(tensors_in((*args, *kwargs.values())))
            is_on_cpu = kwargs.get("device") is None or kwargs["device"].type == "cpu"
            if types or not is_on_cpu or not all(map(_is_plain, operands)):
                return operator(*args, **kwargs)
            self.usage.settle()
            if operator.namespace in TORCH_NAMESPACES:
                return self._run_builtin(operator, args, kwargs, operands)
        if not operands or effects_of(operator).touches_no_elements:
            return operator(*args, **kwargs)
        with self.watching():  # the program's own code, which may launch kernels
            return operator.redispatch(torch._C.DispatchKeySet(_Key.CPU), *args, **kwargs)

    def _run_builtin(self, operator: Any, args: Args, kwargs: Kwargs, operands: list[Tensor]) -> Any:
        effects = effects_of(operator)
        if effects.is_composite:  # autograd takes these apart, unless it is switched off
            with self.watching():
                return operator._op_dk(_Key.CompositeImplicitAutograd, *args, **kwargs)
        if effects.name == "lift_fresh":
            self.usage.add(args[0].untyped_storage(), [])
        if effects.touches_no_elements and not effects.resizes:
            return operator(*args, **kwargs)
        if effects.name.startswith("_foreach_") and len(args[0]) > 1 and any(map(_is_hollow, operands)):
            return self._run_each(operator, args, kwargs)
        return _OperatorCall(self, operator, args, kwargs, operands).run()

    def _run_each(self, operator: Any, args: Args, kwargs: Kwargs) -> list[Tensor] | None:
        """The small tensors in a list must not share the fate of the large."""
        results: list[Tensor] = []
        for index in range(len(args[0])):
            is_list = (isinstance(arg, (list, tuple)) or (isinstance(arg, Tensor) and arg.dim()) for arg in args)
            part = tuple(arg[index : index + 1] if many else arg for arg, many in zip(args, is_list, strict=True))
            results += _OperatorCall(self, operator, part, kwargs, list(tensors_in(part))).run() or []
        return results or None
