"""Lets Dynamo trace the program as if the stand-in weren't there, and runs eagerly what it fails on."""

import inspect
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

from triton_san.device.fakes import device_index, stands_for_python_value
from triton_san.hooks import calls
from triton_san.hooks.calls import Function, intercepted
from triton_san.host.compiled.fallback import note_eager
from triton_san.patching import Patches
from triton_san.process.state import resettable
from triton_san.report.finding import Frame

_PACKAGE = str(Path(__file__).parents[2])
_MOST_FAILURES = 3  # a function may fail on some arguments only, but each try takes seconds

patches = Patches()
_failures: Counter[CodeType] = resettable(Counter())


@patches.replace(
    "torch._dynamo.variables.torch_function:SymbolicTorchFunctionState.in_torch_function_mode",
    "keep the stand-in's rules out of traced graphs",
)
def _ignoring_interceptor(stock: Function) -> Function:
    return lambda state: any(mode.realize().value is not calls.mode for mode in state.mode_stack)


patches.replace("torch._dynamo.output_graph:OutputGraph.call_user_compiler", "give a backend the device")(intercepted)


@patches.wrap(
    "torch._dynamo.output_graph:temporarily_clear_torch_function_mode_stack",
    "see the calls of a compiled graph",
    optional=True,  # torch 2.16 runs a graph with no function mode
)
@contextmanager
def _clear_other_modes(stock: Function) -> Iterator[None]:
    with stock(), calls.mode:
        yield


def _is_on(index: int | None, tensor: Any) -> bool:
    return device_index(tensor) == index


@patches.wrap("torch._dynamo.guards:GuardBuilder.TENSOR_MATCH", "compile again for a tensor on the other side")
def _guard_side(stock: Function, builder: Any, guard: Any, value: Any = None) -> None:
    stock(builder, guard, value)
    tensor = builder.get(guard) if value is None else value() if callable(value) else value
    if not stands_for_python_value(guard.originating_source) and not builder.check_fn_manager.output_graph.export:
        index = device_index(tensor)
        add = partial(builder.get_guard_manager(guard).add_lambda_guard, partial(_is_on, index))
        text = [f"{guard.name}.device.index == {index}"]
        try:
            add(text, guard.user_stack)
        except TypeError:  # torch 2.10 takes no stack
            add(text)


def _run_eagerly(for_good: bool) -> Any:
    """Dynamo's answer for a frame that it must leave alone, with all that the frame calls."""
    from torch._dynamo.types import ConvertFrameReturn, FrameAction, FrameExecStrategy

    return ConvertFrameReturn(FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP), apply_to_code=for_good)


def _leave_alone(frame: Any) -> Any:
    """One of our wrappers may call the program, which is then compiled. What our rules call is not the program."""
    from torch._dynamo.types import ConvertFrameReturn

    return _run_eagerly(True) if frame.f_code.co_name == "__torch_function__" else ConvertFrameReturn()


def _is_programs_fault(error: Exception) -> bool:
    """Whether Dynamo raises this on a GPU too, as it does for a graph break under `fullgraph=True`."""
    from torch._dynamo import exc

    refusals = exc.Unsupported, exc.UserError, exc.UncapturedHigherOrderOpError, exc.FailOnRecompileLimitHit
    stack = getattr(error, "real_stack", None) or ()
    is_in_stand_in = "triton_san" in str(getattr(error, "msg", "")) or any(
        one.filename.startswith(_PACKAGE) for one in stack
    )
    return isinstance(error, refusals) and not is_in_stand_in


@patches.wrap("torch._dynamo.convert_frame:CatchErrorsWrapper.__call__", "run eagerly what can't be traced")
def _convert_frame(stock: Function, converter: Any, frame: Any, *args: Any) -> Any:
    if str(frame.f_globals.get("__name__")).partition(".")[0] == "triton_san":
        return _leave_alone(frame)
    try:
        return stock(converter, frame, *args)
    except Exception as error:
        # torch.export has no eager form
        if getattr(inspect.unwrap(converter), "_export", False) or _is_programs_fault(error):
            raise
        code = frame.f_code
        note_eager("the function", Frame(code.co_name, code.co_filename, code.co_firstlineno), error)
        _failures[code] += 1
        return _run_eagerly(for_good=_failures[code] >= _MOST_FAILURES)


@patches.wrap(
    "torch._dynamo.eval_frame:set_fullgraph_compiled_frame_count", "let `fullgraph` accept an eager run", optional=True
)
def _count_an_eager_frame(stock: Function, count: int) -> int:
    return stock(count) or 1


def install() -> None:
    patches.apply()
