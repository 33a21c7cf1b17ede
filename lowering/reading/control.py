"""Calls, branches and loops.

A `while` is searched for an induction variable and for loop-invariant state. With a known trip
count reverse mode can use a tape, and invariant state need not go on it.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lowering.reading.bodies import combiner_of
from lowering.reading.reader import Use, reads
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Constant, Node, Region, Value, build_region, replay

_FAR = ops.UNLIMITED + 1

reads("func.call")(lambda use, *operands, callee: use.call(callee, operands))


def _branch(use: Use, index: Value, order: Sequence[int]) -> Sequence[Value]:
    if isinstance(index, Constant):
        return use.inline(order[int(index.array) if 0 <= index.array < len(order) else -1])
    return ops.case.emit(index, regions=tuple(map(use.region, order)))


reads("stablehlo.case")(lambda use, index: _branch(use, index, range(len(use.operation.regions))))
reads("stablehlo.if")(lambda use, flag: _branch(use, ops.cast(flag, dtypes.int32), (1, 0)))


class _Counter(NamedTuple):
    """An induction variable at `place` in the state. `test` compares it with `limit`."""

    place: int
    step: int
    limit: Value
    is_inclusive: bool
    test: Value

    def trips(self, start: Value, is_ours: bool) -> Value:
        first, limit = (ops.cast(x, dtypes.int64) for x in (start, self.limit))
        if not (is_ours or _is_modest(start)):
            return self._trips_from_afar(first, limit)
        if not (isinstance(limit, Constant) or is_ours):  # a huge "no limit" would overflow
            limit = ops.minimum(ops.maximum(limit, -_FAR), _FAR)
        distance = limit - first if self.step > 0 else first - limit
        return (distance + (abs(self.step) - 1 + self.is_inclusive)) / abs(self.step)

    def _trips_from_afar(self, first: Value, limit: Value) -> Value:
        """The distance may not fit a signed integer."""
        low, high = (first, limit) if self.step > 0 else (limit, first)
        distance = ops.bitcast(high - low, dtype=np.dtype(np.uint64)) - int(not self.is_inclusive)
        later = ops.cast(ops.minimum(distance / abs(self.step), ops.UNLIMITED - 1), dtypes.int64)
        return ops.select(low <= high if self.is_inclusive else low < high, later + 1, 0)

    def value(self, start: Value, trips: Value) -> Value:
        return ops.cast(ops.cast(start, dtypes.int64) + trips * self.step, start.dtype)


def _is_modest(x: Value) -> bool:
    return x.dtype.itemsize < 8 or (isinstance(x, Constant) and abs(int(x.array)) < _FAR // 2)


def _conjuncts(x: Value) -> list[Value]:
    found: list[Value] = []
    pending = [x]
    while pending:
        node = (term := pending.pop()).producer
        if node and node.op is ops.bit_and and len(found) + len(pending) < 16:
            pending += reversed(node.operands)
        else:
            found.append(term)
    return found


def _step_of(body: Region, place: int) -> int:
    counter = body.parameters[place]
    if counter.kind in dtypes.INTEGER and counter.dtype != np.uint64 and not counter.ndim:
        match body.results[place].producer:
            case Node(ops.add, [x, Constant() as by] | [Constant() as by, x]) if x is counter:
                return int(by.array)
            case Node(ops.subtract, [x, Constant() as by]) if x is counter:
                return -int(by.array)
    return 0


def _may_wrap(limit: Value, step: int, is_inclusive: bool) -> bool:
    if not isinstance(limit, Constant):
        return abs(step) > 1 or is_inclusive  # else it stops at the limit, which its type holds
    limits = np.iinfo(limit.dtype)
    return not max(limits.min, -_FAR) <= int(limit.array) + step <= min(limits.max, _FAR)


def _counter(test: Region, body: Region) -> _Counter | None:
    for term in _conjuncts(test.results[0]):
        match term.producer:
            case Node(ops.compare, [a, b], {"comparison_direction": way}) if way[0] in "LG":
                low, high = (a, b) if way[0] == "L" else (b, a)
                for counter, limit, sign in ((low, high, 1), (high, low, -1)):
                    is_fixed = isinstance(limit, Constant) or limit in test.captures
                    if is_fixed and counter in test.parameters:
                        place = test.parameters.index(counter)
                        step, is_inclusive = _step_of(body, place), way[1] == "E"
                        if step * sign > 0 and not _may_wrap(limit, step, is_inclusive):
                            return _Counter(place, step, limit, is_inclusive, term)
    return None


def _restricted(region: Region, places: Sequence[int], fixed: Sequence[Value]) -> Region:
    """`region` with only the parameters at `places`; the others take their `fixed` values."""

    def body(*changing: Value) -> list[Value]:
        given = dict(zip(places, changing, strict=True))
        return replay(region, [given.get(i, x) for i, x in enumerate(fixed)])

    return build_region([fixed[i].type for i in places], body)


def _loop(
    use: Use, test: Region, body: Region, state: Sequence[Value], wanted: Sequence[bool]
) -> list[Value]:
    counter, attrs = _counter(test, body), use.operation.attrs
    terms = [x for x in _conjuncts(test.results[0]) if not counter or x is not counter.test]
    rest = Region(test.parameters, test.nodes, terms).without_dead_code()
    read = {*body.results, *(x for node in body.nodes for x in node.inputs)}
    places = [
        i
        for i, x in enumerate(body.parameters)
        if (wanted[i] or x in read) and not (counter and i == counter.place)
    ]

    def goes_on(values: Sequence[Value]) -> Value:
        return functools.reduce(ops.bit_and, replay(rest, values), ops.constant(True, dtypes.bool_))

    def whole_state(trips: Value, carried: Sequence[Value]) -> list[Value]:
        given = dict(zip(places, carried, strict=True))
        if counter:
            given[counter.place] = counter.value(state[counter.place], trips)
        return [given.get(i, x) for i, x in enumerate(state)]

    def step(i: Value, *carried: Value) -> list[Value]:
        after = replay(body, whole_state(i, carried))
        return [goes_on(after), *(after[i] for i in places)]

    most = (
        counter.trips(state[counter.place], "ad.loop" in attrs)
        if counter
        else ops.integer(ops.UNLIMITED)
    )
    # A loop that we exported has our hints in `ad.loop`, and its count is never negative.
    most = most if "ad.loop" in attrs else ops.maximum(most, 0)
    hints = attrs.get("ad.loop", {})
    is_bounded = isinstance(most, Constant) and most.array < ops.UNLIMITED
    bound = hints.get(
        "bound", int(most.array) if isinstance(most, Constant) and is_bounded else None
    )
    schedules = [kind(hints[key]) for key, kind in _SCHEDULES.items() if key in hints]
    initial = [state[i] for i in places]
    trips, *final = ops.loop.emit(
        ops.select(goes_on(state), most, 0),
        *initial,
        regions=(build_region([ops.COUNTER, *(x.type for x in initial)], step),),
        bound=bound,
        schedule=next(iter(schedules), None),
    )
    return whole_state(trips, final)


_SCHEDULES = {"period": ops.Periodic, "slots": ops.Binomial}


@reads("stablehlo.while")
def while_loop(use: Use, *state: Value) -> list[Value]:
    test, body = use.region(0), use.region(1)
    changing = [i for i, x in enumerate(body.parameters) if body.results[i] is not x]
    test, body = (_restricted(region, changing, state) for region in (test, body))
    body = Region(body.parameters, body.nodes, [body.results[i] for i in changing])
    final = _loop(use, test, body, [state[i] for i in changing], list(map(use.is_used, changing)))
    found = dict(zip(changing, final, strict=True))
    return [found.get(i, x) for i, x in enumerate(state)]


@reads("chlo.scan")
def scan(
    use: Use,
    *operands: Value,
    dimension: int,
    operandSegmentSizes: Sequence[int],
    is_reverse: bool = False,
) -> list[Value]:
    body, count = use.region(0), operandSegmentSizes[0]
    inputs, carries = operands[:count], operands[count:]
    outputs = len(body.results) - len(carries)
    length = (inputs[0].type if inputs else use.type).shape[dimension]
    is_running = len(body.results) == 2 and body.results[0] is body.results[1] and length
    if (
        is_running
        and combiner_of(Region(body.parameters, body.nodes, body.results[:1])) is ops.reduce_sum
    ):
        sums = ops.cumsum(inputs[0], dimension=dimension, reverse=is_reverse)
        sums += ops.spread(carries[0], sums.shape, (dimension,))
        last = 0 if is_reverse else length - 1
        return [
            sums,
            ops.reshaped(ops.slice_axis(sums, dimension, last, last + 1), carries[0].shape),
        ]
    rows = [ops.moved_axis(x, dimension, 0) for x in inputs]

    def step(k: Value, *state: Value) -> list[Value]:
        i = length - 1 - k if is_reverse else k
        results = replay(body, [*(ops.item_of(x, i) for x in rows), *state[outputs:]])
        filled = zip(state[:outputs], results, strict=False)
        return [*(ops.with_item(stack, i, y) for stack, y in filled), *results[outputs:]]

    state: Sequence[Value] = [*(ops.new_stack(y, length) for y in body.results[:outputs]), *carries]
    state = ops.repeat(ops.integer(length), state, step, length) if length else state
    return [*(ops.moved_axis(x, 0, dimension) for x in state[:outputs]), *state[outputs:]]
