"""Find a maximum that is subtracted only so that `exp` cannot overflow, as in a softmax.

The result does not depend on it at all, so its terms in the derivative would only cancel.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from tracer import ops
from tracer.ir import Node, Region, Value

_LONGEST_SEARCH = 64


class _Shift(NamedTuple):
    """How a value changes if `m` is added to the maximum.

    It gains the term `times * m`, or if `is_factor`, the factor `exp(times * m)`.
    """

    times: int
    is_factor: bool
    axes: tuple[int, ...]
    """Where the maximum's axes are in the value, leaving out those of length 1."""


class _Unknown(Exception):
    pass


def _moved_axes(node: Node, place: int) -> dict[int, int]:
    """Where the axes of an operand are in the result, if they are still there."""
    x, y, attrs = node.operands[place], node.results[0], node.attrs
    if node.op is ops.broadcast_in_dim:
        return dict(enumerate(attrs["broadcast_dimensions"]))
    if node.op is ops.transpose:
        return {old: new for new, old in enumerate(attrs["permutation"])}
    if node.op is ops.reshape:
        old, new = ops.long_axes(x.shape), ops.long_axes(y.shape)
        is_same = [x.shape[i] for i in old] == [y.shape[i] for i in new]
        return dict(zip(old, new, strict=True)) if is_same else {}
    if node.op is ops.reduce_sum:
        return {old: new for new, old in enumerate(ops.other_axes(x.ndim, attrs["dimensions"]))}
    if node.op is ops.dot_general:
        dims = attrs["dot_dimension_numbers"].swapped() if place else attrs["dot_dimension_numbers"]
        free, batch = dims.lhs_free(x.ndim), dims.lhs_batching
        start = y.ndim - len(free) if place else len(batch)
        return {
            old: new for group in (enumerate(batch), enumerate(free, start)) for new, old in group
        }
    return {axis: axis for axis in range(x.ndim)}


_KEEP_EITHER = {ops.broadcast_in_dim, ops.transpose, ops.reshape, ops.convert}
_SIGNS = {
    False: {ops.add: (1, 1), ops.subtract: (1, -1), ops.negate: (-1,), ops.exp: (1,)},
    True: {
        ops.multiply: (1, 1),
        ops.divide: (1, -1),
        ops.dot_general: (1, 1),
        ops.reduce_sum: (1,),
        ops.log: (1,),
    },
}
"""By `is_factor`: the ops that propagate a shift, with the sign that each operand's gets."""


def _result_shift(node: Node, shifts: dict[Value, _Shift]) -> _Shift | None:
    count, forms = 0, set()
    for place, x in enumerate(node.operands):
        if (shift := shifts.get(x)) is None:
            continue
        signs = (1,) if node.op in _KEEP_EITHER else _SIGNS[shift.is_factor].get(node.op)
        if signs is None or node.results[0].kind != "f":
            raise _Unknown
        moved = _moved_axes(node, place)
        if not moved.keys() >= set(shift.axes):
            raise _Unknown
        count += signs[place] * shift.times
        forms.add(
            (
                shift.is_factor != (node.op in (ops.exp, ops.log)),
                tuple(map(moved.__getitem__, shift.axes)),
            )
        )
    if len(forms) != 1:
        raise _Unknown
    return _Shift(count, *forms.pop()) if count else None


def _cancels(
    maximum: Value, region: Region, users: dict[Value, list[int]], outputs: Collection[Value]
) -> bool:
    shifts = {maximum: _Shift(1, False, ops.long_axes(maximum.shape))}
    pending, seen = list(users[maximum]), set(users[maximum])
    while pending and len(seen) < _LONGEST_SEARCH:
        node = region.nodes[heapq.heappop(pending)]
        try:
            shift = _result_shift(node, shifts)
        except _Unknown:
            return False
        if shift:
            shifts[node.results[0]] = shift
            for user in set(users[node.results[0]]) - seen:
                seen.add(user)
                heapq.heappush(pending, user)
    return not pending and shifts.keys().isdisjoint(outputs)


def stabilisers(region: Region, active: Collection[Value], outputs: Collection[Value]) -> set[Node]:
    maxima = [
        node
        for node in region.nodes
        if node.op is ops.reduce_max
        and node.results[0] in active
        and node.origin.settings.config.reassociate
    ]
    users: dict[Value, list[int]] = defaultdict(list)
    for i, node in enumerate(region.nodes if maxima else ()):
        # Only uses through which the derivative flows matter.
        for x in set(node.inputs) if any(y in active for y in node.results) else ():
            users[x].append(i)
    return {node for node in maxima if _cancels(node.results[0], region, users, outputs)}
