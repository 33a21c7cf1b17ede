"""Reverse a loop in a fixed amount of memory, on a binomial schedule, for any trip count.

It is all ordinary loops, so the result can be differentiated again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tracer import ops
from tracer.ir import Value
from tracer.ops import integer, item_of, new_stack, with_item

Emit = Callable[..., Sequence[Value]]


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
    retreat: Callable[[Value, Sequence[Value], Sequence[Value]], Sequence[Value]],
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
    stacks = [with_item(new_stack(x, slots + 1), integer(0), x) for x in (integer(0), *state)]
    return ops.repeat(trips, [*adjoints, integer(0), *stacks], step_back)[:count]
