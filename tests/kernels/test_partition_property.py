"""Random partitions of accesses, copies, arrivals and waits, against a model that tries every schedule.

The model knows nothing of clocks. Two accesses race if some state has both under way or about to start.
"""

import itertools
import linecache
import random
from typing import NamedTuple

import pytest
import torch
from hopper_kernels import load_tensor, store_tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

import triton_san

pytestmark = pytest.mark.only("tsan")

TRIALS, STEPS, PARTITIONS, SLOTS = 600, 6, 3, 2
COUNTS = (1, 1, 1, 2)  # of the barriers. Each partition signals the one with its number, and two of them the last
READ, WRITE, LOAD, STORE, WAIT_FOR_STORES, ARRIVE, WAIT = range(1, 8)
ACCESSES = {"reads": READ, "writes": WRITE, "loads": LOAD, "stores": STORE}
LAYOUT = gl.constexpr(gl.BlockedLayout([1, 1], [4, 8], [4, 1], [1, 0]))


class Step(NamedTuple):
    action: int
    slot: int = 0
    barrier: int = 0
    amount: int = 0  # a parity, or the stores that may stay pending


@gluon.jit
def play(script_ptr, source, sink, slots, barriers, partition):
    total = gl.zeros((16, 8), gl.float32, LAYOUT)
    for step in range(partition * 6, partition * 6 + 6):
        entry = script_ptr + step * 4
        action, amount = gl.load(entry), gl.load(entry + 3)
        slot, barrier = slots.index(gl.load(entry + 1)), barriers.index(gl.load(entry + 2))
        if action == 1:
            total += slot.load(LAYOUT)  # reads
        elif action == 2:
            slot.store(total)  # writes
        elif action == 3:
            mbarrier.expect(barrier, source.block_type.nbytes)
            load_tensor(source, [0, 0], barrier, slot)  # loads
        elif action == 4:
            store_tensor(sink, [step * 16, 0], slot)  # stores
        elif action == 5 and amount == 0:
            tma.store_wait(0)
        elif action == 5:
            tma.store_wait(1)
        elif action == 6:
            mbarrier.arrive(barrier)
        elif action == 7:
            mbarrier.wait(barrier, amount)
        fence_async_shared()


@gluon.jit
def play_all(script_ptr, source, sink):
    slots = gl.allocate_shared_memory(gl.float32, [2, 16, 8], source.layout)
    barriers = gl.allocate_shared_memory(gl.int64, [4, 1], mbarrier.MBarrierLayout())
    for i in gl.static_range(4):
        mbarrier.init(barriers.index(i), count=1 + i // 3)
    gl.warp_specialize(
        [
            (play, (script_ptr, source, sink, slots, barriers, gl.to_tensor(0))),
            (play, (script_ptr, source, sink, slots, barriers, gl.to_tensor(1))),
            (play, (script_ptr, source, sink, slots, barriers, gl.to_tensor(2))),
        ],
        [4, 4],
        [64, 64],
    )


def make_script(rng):
    """Mostly a chain of handovers, so that many scripts are right and the others are wrong by one step."""
    script, phases = [[] for _ in range(PARTITIONS)], [0] * PARTITIONS
    joint = rng.sample(range(PARTITIONS), 2)
    own = rng.randrange(PARTITIONS)
    for _ in range(rng.randint(2, 5)):
        action, slot, following = (
            rng.choice([READ, WRITE, LOAD, STORE]),
            rng.randrange(SLOTS),
            rng.randrange(PARTITIONS),
        )
        script[own].append(Step(action, slot, own))
        if action == STORE:
            script[own].append(Step(WAIT_FOR_STORES, amount=rng.random() < 0.2))
        if action != LOAD and own in joint and rng.random() < 0.4:
            joint.remove(own)
            script[own].append(Step(ARRIVE, barrier=PARTITIONS))
            script[following] += [] if joint else [Step(WAIT, barrier=PARTITIONS)]
        else:
            script[own] += [] if action == LOAD else [Step(ARRIVE, barrier=own)]
            script[following].append(Step(WAIT, barrier=own, amount=(phases[own] + (rng.random() < 0.1)) % 2))
            phases[own] += 1
        own = following
    steps = rng.choice(script)
    if len(steps) > 1 and rng.random() < 0.4:
        first = rng.randrange(len(steps) - 1)
        steps[first : first + 2] = steps[first : first + 2][::-1][: rng.randint(1, 2)]
    return [steps[:STEPS] for steps in script]


class Undefined(Exception):
    """In some schedule a barrier gets an arrival too many, which PTX doesn't define."""


class State(NamedTuple):
    places: tuple  # of each partition's next step
    pending: frozenset  # the partition and place of each copy that is under way
    barriers: tuple  # the arrivals that each lacks, the copies that it awaits, and its parity

    def changed(self, number, arrivals, copies):
        lacking, awaited, parity = self.barriers[number]
        lacking, awaited = lacking - arrivals, awaited + copies
        if lacking < 0:
            raise Undefined
        barrier = (lacking, awaited, parity) if lacking or awaited else (COUNTS[number], 0, 1 - parity)
        return self._replace(barriers=(*self.barriers[:number], barrier, *self.barriers[number + 1 :]))


def successors(script, state):
    for partition, place in state.pending:
        step, after = script[partition][place], state._replace(pending=state.pending - {(partition, place)})
        yield after.changed(step.barrier, 0, -1) if step.action == LOAD else after
    for partition, place in enumerate(state.places):
        if place == len(script[partition]):
            continue
        step = script[partition][place]
        stores = [(partition, i) for i in range(place) if script[partition][i].action == STORE]
        if step.action == WAIT_FOR_STORES and not state.pending.isdisjoint(stores[: max(len(stores) - step.amount, 0)]):
            continue
        if step.action == WAIT and state.barriers[step.barrier][2] == step.amount:
            continue
        after = state._replace(places=(*state.places[:partition], place + 1, *state.places[partition + 1 :]))
        if step.action in (LOAD, STORE):
            after = after._replace(pending=after.pending | {(partition, place)})
        yield after.changed(step.barrier, 1, step.action == LOAD) if step.action in (LOAD, ARRIVE) else after


def explore(script):
    """Returns the pairs of a partition and an action that race, and for each way to end, whether it is a stall."""
    start = State((0,) * PARTITIONS, frozenset(), tuple((count, 0, 0) for count in COUNTS))
    seen, unvisited, races, endings = {start}, [start], set(), set()
    while unvisited:
        state = unvisited.pop()
        upcoming = [
            (partition, place) for partition, place in enumerate(state.places) if place < len(script[partition])
        ]
        active = [(partition, script[partition][place]) for partition, place in (*state.pending, *upcoming)]
        for (p, a), (q, b) in itertools.combinations(active, 2):
            if max(a.action, b.action) <= STORE and a.slot == b.slot and {a.action, b.action} & {WRITE, LOAD}:
                races.add(frozenset({(p, a.action), (q, b.action)}))
        following = set(successors(script, state))
        endings |= set() if following else {bool(upcoming)}
        unvisited += following - seen
        seen |= following
    return races, endings


def run(script):
    """Returns the pairs of actions that were reported, and whether a deadlock was."""
    table = torch.tensor([steps + [Step(0)] * (STEPS - len(steps)) for steps in script], dtype=torch.int32).cuda()
    layout = gl.NVMMASharedLayout.get_default_for([16, 8], gl.float32)
    tensors = (torch.zeros(rows, 8, device="cuda") for rows in (16, 16 * STEPS * PARTITIONS))
    with triton_san.capture(suppress=True) as found:
        play_all[(1,)](table, *(TensorDescriptor.from_tensor(tensor, [16, 8], layout) for tensor in tensors))

    def action(site):
        return ACCESSES[linecache.getline(site.stack[0].file, site.stack[0].line).partition("# ")[2].strip()]

    races = {frozenset(map(action, finding.sites)) for finding in found if finding.kind == "async-race"}
    return races, any(finding.kind == "deadlock" for finding in found)


def test_races_and_stalls_are_those_of_all_schedules():
    rng, outcomes = random.Random(31), []
    for _ in range(TRIALS):
        script = make_script(rng)
        try:
            races, endings = explore(script)
        except Undefined:
            continue
        reported, stalls = run(script)
        assert reported == {frozenset(action for _, action in pair) for pair in races}, script
        assert stalls in endings, script
        outcomes.append("race" if races else "stall" if stalls else "clean")
    assert min(map(outcomes.count, ("race", "stall", "clean"))) > TRIALS // 30
