"""Reverse a loop in a fixed amount of memory, on a binomial schedule, for any trip count.

It is all ordinary loops, so the result can be differentiated again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tracer import ops
from tracer.ir import Value
from tracer.ops import integer, item_of, with_item

Emit = Callable[..., Sequence[Value]]
Retreat = Callable[[Value, Sequence[Value], Sequence[Value]], Sequence[Value]]


def _blank_stack(like: Value, length: int) -> Value:
    """An inner loop may use only the first few items, so filling it would cost the most."""
    return ops.empty(shape=(length, *like.shape), dtype=like.dtype)


def _stride(length: Value, slots: Value) -> Value:
    """How far to advance before the next checkpoint, with `slots` for `length` steps.

    With c slots and no step run more than r times, binomial(c + r, c) steps can be reversed
    (Griewank, 1992). Find the least r, and leave as many steps as c - 1 slots can reverse.
    """

    def one_more(repeats: Value, reach: Value, last: Value, _: Value) -> list[Value]:
        return [repeats + 1, reach * (slots + repeats + 1) / (repeats + 1), reach, last]

    repeats, reach, _, second_last = ops.repeat_while(
        lambda _, reach, *__: reach < length, list(map(integer, (0, 1, 0, 0))), one_more
    )
    stride = ops.maximum(length - reach * slots / (slots + repeats), second_last)
    return ops.minimum(ops.maximum(stride, 1), length - 1)


def reverse_binomially(
    trips: Value,
    state: Sequence[Value],
    adjoints: Sequence[Value],
    slots: int,
    advance: Emit,
    retreat: Retreat,
) -> Sequence[Value]:
    """Reverse `trips` steps. `advance(i, *state)` runs step `i`, and `retreat` is its VJP."""
    count = len(adjoints)

    def step_back(done: Value, *carried: Value) -> list[Value]:
        target = trips - 1 - done

        def push(top: Value, times: Value, *stacks: Value) -> list[Value]:
            now = item_of(times, top)
            stride = _stride(target + 1 - now, slots - top)
            later = [item_of(stack, top) for stack in stacks]
            later = list(ops.repeat(stride, later, lambda k, *xs: advance(now + k, *xs)))
            items = zip((times, *stacks), (now + stride, *later), strict=True)
            return [top + 1, *(with_item(stack, top + 1, item) for stack, item in items)]

        top, times, *stacks = ops.repeat_while(
            lambda top, times, *_: item_of(times, top) < target, carried[count:], push
        )
        before = [item_of(stack, top) for stack in stacks]
        return [*retreat(target, before, carried[:count]), top - 1, times, *stacks]

    # One entry more than `slots`, for the state of the step that is being reversed.
    stacks = [with_item(_blank_stack(x, slots + 1), integer(0), x) for x in (integer(0), *state)]
    return ops.repeat(trips, [*adjoints, integer(0), *stacks], step_back)[:count]


def reverse_in_blocks(
    trips: Value,
    state: Sequence[Value],
    adjoints: Sequence[Value],
    size: int,
    advance: Emit,
    retreat: Retreat,
) -> Sequence[Value]:
    """The same with `size` slots, but over blocks of `size` steps, each with a tape of its states.

    For a small state, the schedule's own arithmetic would take longer than a step does.
    """

    def length(block: Value) -> Value:
        return ops.minimum(trips - block * size, size)

    def advance_block(block: Value, *before: Value) -> Sequence[Value]:
        return ops.repeat(
            length(block), before, lambda k, *xs: advance(block * size + k, *xs), size
        )

    def retreat_block(
        block: Value, before: Sequence[Value], seeds: Sequence[Value]
    ) -> Sequence[Value]:
        def record(k: Value, *carried: Value) -> list[Value]:
            now, tapes = carried[: len(state)], carried[len(state) :]
            return [*advance(block * size + k, *now), *map(with_item, tapes, [k] * len(now), now)]

        def step_back(done: Value, *sums: Value) -> Sequence[Value]:
            k = length(block) - 1 - done
            return retreat(block * size + k, [item_of(tape, k) for tape in tapes], sums)

        blank = [_blank_stack(x, size) for x in state]
        tapes = ops.repeat(length(block), [*before, *blank], record, size)[len(state) :]
        return ops.repeat(length(block), seeds, step_back, size)

    blocks = (trips + (size - 1)) / size
    return reverse_binomially(blocks, state, adjoints, size, advance_block, retreat_block)
