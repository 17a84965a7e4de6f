"""Random programs of accesses, signals and waits, against a brute-force model of happens-before.

A wait is for all of a flag's signals, so the model needs to know nothing of the schedule.
tests/cli/test_oracle.py runs this file again with --instrument-all, and with other seeds and threads.
"""

import itertools
import random
from dataclasses import dataclass

import pytest
import torch
import triton
import triton.language as tl

import triton_san

pytestmark = pytest.mark.only("tsan")

TRIALS, STEPS, LANES = 400, 8, 8
READ, WRITE, ADD, RELEASE, RAISE, RAISE_IN_BLOCK, ACQUIRE, WATCH = range(1, 9)
NAMES = {"tl.load": READ, "tl.store": WRITE, "tl.atomic_add": ADD}


@triton.jit
def play(script_ptr, data_ptr, flag_ptr, sink_ptr, STEPS: tl.constexpr, SYNCHRONISES: tl.constexpr):
    pid, lane = tl.program_id(0), tl.arange(0, 8)
    for step in range(STEPS):
        entry = script_ptr + (pid * STEPS + step) * 5
        action, place, value = tl.load(entry), tl.load(entry + 1), tl.load(entry + 2)
        pointers, mask = data_ptr + place + lane * tl.load(entry + 3), lane < tl.load(entry + 4)
        if action == 1:
            seen = tl.load(pointers, mask=mask, other=0)
            tl.store(sink_ptr + pid * 8 + lane, seen)
        elif action == 2:
            tl.store(pointers, value, mask=mask)
        elif action == 3:
            tl.atomic_add(pointers, value, mask=mask, sem="relaxed")
        if SYNCHRONISES:
            if action == 4:
                tl.atomic_add(flag_ptr + place, 1, sem="release")
            elif action == 5:
                tl.atomic_add(flag_ptr + place, 1, sem="relaxed")
            elif action == 6:
                tl.atomic_add(flag_ptr + place, 1, sem="release", scope="cta")
            elif action == 7:
                while tl.atomic_add(flag_ptr + place, 0, sem="acquire") < value:
                    pass
            elif action == 8:
                while tl.load(flag_ptr + place, volatile=True) < value:
                    pass
        tl.debug_barrier()


@dataclass(eq=False)
class Step:
    program: int
    action: int
    place: int
    value: int = 0
    stride: int = 1
    count: int = 0

    @property
    def elements(self):
        return {self.place + lane * self.stride for lane in range(self.count)}


def random_steps(rng, programs, synchronises):
    """In an order in which they could run, so that every wait ends."""
    steps, room, flags = [], rng.choice([6, 24, 60]), itertools.count()

    def add(step):
        fits = sum(other.program == step.program for other in steps) < STEPS
        steps.extend([step] * fits)
        return fits

    def access(program):
        shape = rng.choice([1, 1, 1, 2, 3, -1]), rng.randint(1, LANES)
        add(
            Step(program, rng.choice([READ, WRITE, WRITE, ADD]), LANES + rng.randrange(room), rng.randint(1, 2), *shape)
        )

    active = [rng.randrange(programs)]
    for _ in range(rng.randint(2, 6)):
        for program in active:
            if rng.random() < 0.7:
                access(program)
        following = rng.sample(range(programs), rng.choice([1, 1, 2]))
        if synchronises and rng.random() < 0.9:
            flag = next(flags)
            signals = sum(add(Step(one, rng.choice([RELEASE] * 12 + [RAISE, RAISE_IN_BLOCK]), flag)) for one in active)
            for program in following:
                add(Step(program, rng.choice([ACQUIRE] * 12 + [WATCH]), flag, signals))
        active = following
    return steps


def model(steps):
    before = {}
    for index, step in enumerate(steps):
        direct = [
            other
            for other in steps[:index]
            if other.program == step.program
            or (other.action, step.action, other.place) == (RELEASE, ACQUIRE, step.place)
        ]
        before[step] = set(direct).union(*(before[other] for other in direct))
    races = set()
    for a, b in itertools.combinations(steps, 2):
        if a not in before[b] and a.elements & b.elements and not a.action == b.action != WRITE:
            same = a.action == b.action and a.value == b.value
            races.add(("same-value-race" if same else "data-race", *sorted([a.action, b.action])))
    if any(kind == "data-race" and WRITE in pair for kind, *pair in races):
        races.discard(("same-value-race", WRITE, WRITE))
    return races


def action_at(site):
    frame = site.stack[0]
    return NAMES[frame.source[frame.column - 1 :].partition("(")[0]]


@pytest.mark.parametrize("synchronises", [True, False])
def test_races_match_the_model(synchronises):
    rng, racy = random.Random(synchronises), 0
    for _ in range(TRIALS):
        programs = rng.choice([2, 3, 5, 9])
        steps = random_steps(rng, programs, synchronises)
        # Idle programs in between put the others far apart.
        ids = sorted(rng.sample(range(rng.choice([programs, 600])), programs))
        script = torch.zeros(ids[-1] + 1, STEPS, 5, dtype=torch.int32)
        for program, own in itertools.groupby(sorted(steps, key=lambda s: s.program), key=lambda s: s.program):
            rows = [[step.action, step.place, step.value, step.stride, step.count] for step in own]
            script[ids[program], : len(rows)] = torch.tensor(rows)
        tensors = [torch.zeros(size, dtype=torch.int32) for size in (100, 8, len(script) * LANES)]
        with triton_san.capture(suppress=True) as found:
            play[(len(script),)](script, *tensors, STEPS, synchronises)
        assert {(finding.kind, *sorted(map(action_at, finding.sites))) for finding in found} == model(steps), steps
        racy += bool(found)
    assert TRIALS / 10 < racy < TRIALS * 9 / 10


@triton.jit
def shuffle_in_place(script_ptr, data_ptr, sink_ptr, STEPS: tl.constexpr):
    lane = tl.arange(0, 8)
    for step in range(STEPS):
        entry = script_ptr + step * 4
        action, mask = tl.load(entry), lane < tl.load(entry + 3)
        pointers = data_ptr + tl.load(entry + 1) + lane * tl.load(entry + 2)
        if action == 1:
            tl.store(sink_ptr + lane, tl.load(pointers, mask=mask, other=0))
        elif action == 2:
            tl.store(pointers, step, mask=mask)
        else:
            tl.debug_barrier()


def test_missing_barriers_match_the_model():
    rng, faulty = random.Random(0), 0
    for _ in range(TRIALS):
        script = [
            [
                rng.choice([0, READ, WRITE]),
                rng.choice([8, 8, 9, 15, 30]),
                rng.choice([1, 1, 1, 2, -1]),
                rng.randint(1, 8),
            ]
            for _ in range(4)
        ]
        expected = False
        for (i, a), (j, b) in itertools.combinations(enumerate(script), 2):
            if WRITE in (a[0], b[0]) and all(step[0] for step in script[i : j + 1]):
                pairs = itertools.product(range(a[3]), range(b[3]))
                expected |= any(m != n and a[1] + m * a[2] == b[1] + n * b[2] for m, n in pairs)
        with triton_san.capture(suppress=True) as found:
            shuffle_in_place[(1,)](torch.tensor(script), torch.zeros(64), torch.zeros(8), 4)
        assert {finding.kind for finding in found} == ({"missing-barrier"} if expected else set()), script
        faulty += expected
    assert TRIALS / 10 < faulty < TRIALS * 9 / 10
