"""Follows the first wrong element of a `wrong-result` back, in a wide run of the one program that wrote it."""

import math
from dataclasses import replace

import numpy

from triton_san.diagnosis.dataflow import Computed
from triton_san.diagnosis.tensors import TensorFacts
from triton_san.diagnosis.trail import follow_back
from triton_san.host.wide.launches import LaunchRecord
from triton_san.launch.authors import Author
from triton_san.launch.tape.following import CannotFollowError, run_program, with_trail
from triton_san.report.finding import Finding, TrailStep, WrongElements

_NEAR = 0.05  # the program runs on the real inputs, which earlier launches have rounded
_SAME = 1e-8  # the finding has the value to nine digits


def _likely_address(tensor: TensorFacts, wrong: WrongElements) -> int | None:
    """Where the element is, if the compared tensor is the argument, or a copy or a reshaping of it."""
    if not tensor.shape or math.prod(tensor.shape) != math.prod(wrong.shape):
        return None
    index = numpy.unravel_index(numpy.ravel_multi_index(wrong.first, wrong.shape) if wrong.shape else 0, tensor.shape)
    return tensor.data + tensor.size * int(numpy.dot(index, tensor.strides))


def _find(stores: list[Computed], address: int | None, value: float) -> tuple[Computed, int]:
    """Returns the store and the lane that wrote an element. The test may have moved it, so its value counts too."""

    def has_value(store: Computed, lane: int, tolerance: float) -> bool:
        stored = store.inputs[store.value].number(lane)
        return math.isclose(stored, value, rel_tol=tolerance) or (math.isnan(stored) and math.isnan(value))

    lanes = [(store, lane) for store in stores for lane in range(store.value.type.lanes) if store.is_active(lane)]
    for store, lane in reversed([one for one in lanes if one[0].address(one[1]) == address]):
        if has_value(store, lane, _NEAR) or (store.op and store.op.attributes["operation"].atomic):
            return store, lane
    if len(alike := [one for one in lanes if has_value(*one, _SAME)]) == 1:
        return alike[0]
    raise CannotFollowError("it can't be told from the other elements that its program stores")


def followed(finding: Finding, record: LaunchRecord, author: Author) -> Finding:
    def follow() -> list[TrailStep]:
        assert record.call and finding.wrong_elements
        if not record.before:
            raise CannotFollowError("its launch's inputs are no longer kept")
        call, stack = record.call, record.facts.kernel.sites[author.site].stack
        arguments, executable = call.arguments(record.wide_copies()), call.kernel.with_results
        launch = replace(executable.facts_of(call.grid, arguments), constants=record.real_facts.constants)
        flow = run_program(call.kernel.read(), author.program, lambda part: executable.run(call.grid, arguments, part))
        stores = [store for store in flow.stores if store.op and store.op.stack == stack]
        address = _likely_address(launch.tensors[author.origin], finding.wrong_elements)
        return follow_back(launch, *_find(stores, address, float(finding.wrong_elements.value)))

    return with_trail(finding, follow)
