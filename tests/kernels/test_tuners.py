"""Tuners that subclass Triton's, and kernels whose trials reach past their arguments."""

from dataclasses import replace

import pytest
import torch
import triton
import triton.language as tl

from triton_san import settings
from triton_san.host import autotune
from triton_san.report.recorder import recorder

CONFIGS = [triton.Config({"BLOCK": size}) for size in (8, 16, 64)]


@triton.jit
def increment(x_ptr, step, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(x_ptr + offsets, tl.load(x_ptr + offsets) + step)


class Remembering(triton.runtime.Autotuner):
    """As if an earlier run had stored its choice."""

    def run(self, *args, **kwargs):
        return self.fn.run(*args, **kwargs, **self.configs[1].all_kwargs())


class Timing(triton.runtime.Autotuner):
    def run(self, *args, **kwargs):
        best = min(self.configs[1:], key=lambda config: self._bench(*args, config=config, **kwargs))
        return self.fn.run(*args, **kwargs, **best.all_kwargs())


class Preloading(triton.runtime.Autotuner):
    def run(self, *args, **kwargs):
        self.cache["torch.float32",] = self.configs[1]
        return super().run(*args, **kwargs)


class Supplying(Remembering):
    def run(self, *args, **kwargs):
        return super().run(*args, step=2.0, **kwargs)


def tuned(tuner):
    return tuner(increment, increment.arg_names, CONFIGS, [], None, ["x_ptr"])


@pytest.mark.parametrize("tuner", [Remembering, Timing, Preloading])
def test_every_config_of_a_subclass_is_checked_once(found, tuner):
    kernel, x = tuned(tuner), torch.zeros(16)
    kernel[(1,)](x, 2.0)
    kernel[(1,)](x, 2.0)
    assert x.tolist() == [4] * 16
    assert {(one.kind, one.config[:8], one.count) for one in found} == {("out-of-bounds", "BLOCK=64", 1)}


def test_exploring_sweeps_again_and_leaves_a_subclass_its_own_cache(found):
    class Database:
        pass

    kernel, x = tuned(Remembering), torch.zeros(16)
    kernel.cache, kernel.best_config = Database(), CONFIGS[1]
    kernel[(1,)](x, 2.0)
    autotune.forget_choices()
    kernel[(1,)](x, 2.0)
    assert sum(one.count for one in found if "load" in one.message) == 2


def test_autotune_first_holds_for_a_subclass(found, monkeypatch):
    chosen = replace(settings.current(), autotune="first")
    monkeypatch.setattr(settings, "current", lambda: chosen)
    tuned(Timing)[(1,)](x := torch.zeros(16), 2.0)
    assert x.tolist() == [2] * 16 and found == []


def test_configs_that_cannot_be_tried_are_not_checked(monkeypatch):
    reasons, x = [], torch.zeros(16)
    monkeypatch.setattr(recorder, "note_unchecked", reasons.append)
    tuned(Supplying)[(1,)](x)
    assert x.tolist() == [2] * 16 and "some autotune configs of increment were not tried" in reasons[0]


@triton.autotune(CONFIGS, key=[])
@triton.jit
def count_in_each(table_ptr, BLOCK: tl.constexpr):
    tl.atomic_add(tl.load(table_ptr + tl.program_id(0)).to(tl.pointer_type(tl.float32)), 1.0)


def test_what_a_table_of_pointers_reaches_is_put_back(found):
    counters = [torch.zeros(1), torch.ones(1)]
    count_in_each[(2,)](torch.tensor([counter.data_ptr() for counter in counters]))
    assert [counter.item() for counter in counters] == [1, 2] and found == []
