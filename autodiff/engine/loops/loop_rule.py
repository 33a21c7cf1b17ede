"""The adjoint of a loop: a second loop that runs backwards, from a tape or from checkpoints."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from autodiff.engine.activity import varied_state
from autodiff.engine.adjoints import Adjoints
from autodiff.engine.loops import preaccumulation
from autodiff.engine.loops.checkpointing import reverse_binomially, reverse_in_blocks
from autodiff.engine.loops.rewinding import Taping, cheapest_taping
from autodiff.engine.loops.steps import Step, bytes_of
from autodiff.engine.loops.undo_log import trips_of
from autodiff.engine.rules.registry import RULES, Rule
from autodiff.engine.sweeps import instead_of
from tracer import ops
from tracer.ir import Node, Region, Value, build_region, remark, replay
from tracer.ops import item_of, new_stack, with_item

_MOST_SLOTS = 64
"""When the schedule is ours to choose. With these, 47,000 steps take three runs of each."""
_BLOCK, _SMALL_STATE_BYTES = 256, 128
"""A block is no longer, because under `vmap` each item has its own tape."""


class _Reversal:
    def __init__(self, adjoints: Adjoints, node: Node, seeds: Sequence[Value | None]) -> None:
        (self.body,), self.node, self.adjoints = node.regions, node, adjoints
        self.outer = list(filter(adjoints.wants, self.body.captures))
        self.varied = varied_state(node, set(filter(adjoints.wants, node.inputs)))
        given = [
            ops.zeros_like(node.results[i]) if (d := seeds[i]) is None else d for i in self.varied
        ]
        self.seeds = [*given, *map(adjoints.take_total, self.outer)]
        self.step = Step(node, self.body, self.varied, self.varied, self.outer)
        self.trips = trips_of(node)

    def by_tape(self, taping: Taping, bound: int | None) -> Sequence[Value]:
        node, kept, count = self.node, taping.kept, len(self.node.results)
        size = bytes_of(kept) * (bound or 1)
        if taping.places:
            remark("reversed", f"reversed with an undo log, in a tape of {size:,} bytes")
        elif not kept:
            remark("reversed", "reversed with no tape: 0 bytes")
        elif node.attrs["schedule"]:
            remark(
                "reversed", f"reversed from {bound:,} periodic checkpoints, {size:,} bytes in all"
            )
        else:
            remark("reversed", f"reversed with a tape of {size:,} bytes")

        def recording(i: Value, *carried: Value) -> list[Value]:
            results = taping.forwards([i, *carried[: count - 1]])
            entries = zip(carried[count - 1 :], results[count:], strict=True)
            return [*results[:count], *(with_item(tape, i, entry) for tape, entry in entries)]

        def record() -> Sequence[Value]:
            operands = [*node.operands, *(new_stack(x, bound or 1) for x in kept)]
            body = build_region([x.type for x in operands], recording)
            return ops.loop.emit(*operands, regions=(body,), **node.attrs)

        results = instead_of(node, record) if kept else node.results
        tapes, sums = results[count:], len(self.seeds)

        def step_back(done: Value, *carried: Value) -> list[Value]:
            i = self.trips - 1 - done
            known = {x: item_of(tape, i) for x, tape in zip(kept, tapes, strict=True)}
            known[self.step.parameters[0]] = i
            return taping.backwards(known, carried[:sums], carried[sums:])

        finals = [results[place] for place in taping.places]
        found = ops.repeat(self.trips, [*self.seeds, *finals], step_back, bound)
        for place, restored in zip(taping.places, found[sums:], strict=True):
            self.adjoints.rewound[node.results[place]] = node.operands[place], restored
        return found[:sums]

    def binomially(self, slots: int, why: str, *, in_blocks: bool = False) -> Sequence[Value]:
        size = (slots + 1 + slots * in_blocks) * bytes_of(self.node.operands[1:])
        remark("reversed", f"reversed from {slots:,} checkpoints, {size:,} bytes in all, {why}")

        def retreat(i: Value, state: Sequence[Value], seeds: Sequence[Value]) -> list[Value]:
            known = dict(zip(self.step.parameters, [i, *state], strict=True))
            return self.step.backwards(known, seeds)

        def advance(*arguments: Value) -> list[Value]:
            return replay(_unchecked(self.body), arguments)

        state = self.node.operands[1:]
        reverse = reverse_in_blocks if in_blocks else reverse_binomially
        return reverse(self.trips, state, self.seeds, slots, advance, retreat)

    def run(self) -> Sequence[Value]:
        """The fastest tape that fits the budget, else checkpoints."""
        bound, schedule = self.node.attrs["bound"], self.node.attrs["schedule"]
        if isinstance(schedule, ops.Binomial):
            return self.binomially(schedule.slots, "as its schedule says")
        budget, state = self.node.origin.settings.config.tape_budget_bytes, self.step.parameters[1:]
        cuts = (
            cheapest_taping(self.step, self.node, self.adjoints.restorable, counts_time=flag)
            for flag in (True, False)
        )
        for taping in itertools.chain(() if schedule else cuts, [Taping(self.step, {}, None)]):
            kept = taping.kept
            if not kept or (bound is not None and (schedule or bytes_of(kept) * bound <= budget)):
                return self.by_tape(taping, bound)
        why = (
            "its trip count has no known bound"
            if bound is None
            else "no tape fits `tape_budget_bytes`"
        )
        if bytes_of(state) <= min(_SMALL_STATE_BYTES, budget // (2 * _BLOCK + 1)):
            return self.binomially(_BLOCK, f"since {why}", in_blocks=True)
        slots = max(min(budget // max(bytes_of(state), 1), _MOST_SLOTS), 2)
        return self.binomially(slots, f"since {why}")


def _unchecked(body: Region) -> Region:
    """The new state alone. The first run has made the checks, and counted the trips."""
    return Region(body.parameters, body.nodes, body.results[1:]).only_for_results()


def _in_periods(node: Node, period: int) -> Node:
    """The same loop, as a loop over periods whose schedule says to keep only the state."""
    (body,), bound, trips = node.regions, node.attrs["bound"], trips_of(node)

    def one_period(k: Value, *state: Value) -> Sequence[Value]:
        length = ops.minimum(trips - k * period, period)
        return ops.repeat(
            length, state, lambda i, *xs: replay(_unchecked(body), [k * period + i, *xs]), period
        )

    periods = bound and -(-bound // period)
    count = (trips + (period - 1)) / period
    outer = ops.repeat(count, node.operands[1:], one_period, periods, ops.Periodic(1))[0].producer
    assert outer is not None
    return outer


def _reverse(adjoints: Adjoints, node: Node, seeds: Sequence[Value | None]) -> None:
    if preaccumulation.suits(adjoints, node):
        preaccumulation.preaccumulate(adjoints, node, seeds)
        return
    schedule = node.attrs["schedule"]
    if isinstance(schedule, ops.Periodic) and schedule.period > 1:
        node = _in_periods(node, schedule.period)
    reversal = _Reversal(adjoints, node, seeds)
    targets = [*(node.operands[i] for i in reversal.varied), *reversal.outer]
    for x, d in zip(targets, reversal.run(), strict=True):
        adjoints.add(x, d)


RULES[ops.loop] = Rule(_reverse)
