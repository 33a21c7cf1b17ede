"""Functions that treat each element alike. They run on the padding too."""

from __future__ import annotations

import functools
import inspect
import operator
from typing import Any

import numpy as np

from tracer import ops
from tracer.arrays.alignment import aligned, bounds_of, common_extents, is_wasteful
from tracer.arrays.bounded import as_new, extents_of, is_bounded, padded_of, view_of
from tracer.arrays.conversion import as_array, as_operand
from tracer.arrays.extents import Extents, is_fixed, mask_of, with_padding
from tracer.arrays.traced import Traced, fresh
from tracer.base import dtypes
from tracer.frontend import dispatch
from tracer.frontend.bounded.reshaping import broadcast
from tracer.frontend.registry import Function
from tracer.frontend.rules import rule

_NEUTRAL_TERMS = {np.add: -0.0, np.subtract: 0.0}
_ELEMENTWISE_IN: dict[Function, int] = {
    **dict.fromkeys((np.interp, np.digitize, np.isin), 0),
    **dict.fromkeys((np.searchsorted, np.polyval), 1),
}
"""The position of the argument whose shape the result has."""


def _filled(x: Traced, extents: Extents, filler: Any) -> Traced:
    return fresh(with_padding(ops.broadcast_to(x.read(), bounds_of(extents)), extents, filler))


@rule(np.ufunc)
def ufunc(function: Any, *args: Any, out: Any = None, where: Any = True, **options: Any) -> Any:
    own = inspect.unwrap(function)
    outs = args[own.nin :] or (out if type(out) is tuple else () if out is None else (out,))
    if any(x is None for x in (*args, *outs, where)) or len(outs) > 1:
        return NotImplemented
    operands, targets = list(map(as_operand, args[: own.nin])), list(map(as_array, outs))
    masks = [] if where is True else [as_array(where)]
    extents = extents_of(targets[0]) if targets else common_extents([*operands, *masks])
    if any(np.ndim(x) > len(extents) for x in (*operands, *masks)):
        return NotImplemented
    if is_wasteful(extents, [*operands, *masks, *targets]):
        return NotImplemented
    plain, masks = ([aligned(x, extents) for x in group] for group in (operands, masks))
    if own is np.power and isinstance(plain[1], Traced) and plain[1].dtype.kind == "i":
        plain[1] = _filled(plain[1], extents, 1) if plain[1].ndim else plain[1]  # it is checked
    options |= {"where": masks[0]} if masks else {}
    if not targets:
        results = dispatch.call(function, tuple(plain), options)
        if type(results) is tuple:
            return tuple(as_new(x, extents) for x in results)
        return as_new(results, extents)
    if _is_increment(own, operands, targets[0]) and not masks:
        plain[1] = _filled(plain[1], extents, _NEUTRAL_TERMS[own])
    elif not all(map(is_fixed, extents)):
        options["where"] = functools.reduce(operator.and_, masks, fresh(mask_of(extents)))
    dispatch.call(function, tuple(plain), options | {"out": (padded_of(targets[0]),)})
    return outs[0]


def _is_increment(function: Function, operands: list[Any], target: Traced) -> bool:
    """Adding zero to the padding leaves a plain sum, which passes and adjoints make more of."""
    if function not in _NEUTRAL_TERMS or operands[0] is not target:
        return False
    term = operands[1]
    return isinstance(term, Traced) and term.dtype == target.dtype and term.dtype.kind == "f"


@rule(np.where)
def where(_: Function, condition: Any, x: Any, y: Any, /) -> Any:
    operands = [as_array(condition), as_operand(x), as_operand(y)]
    extents = common_extents(operands)
    if is_wasteful(extents, operands):
        return NotImplemented
    return as_new(
        dispatch.call(np.where, tuple(aligned(x, extents) for x in operands), {}), extents
    )


@rule(np.broadcast_arrays)
def broadcast_arrays(_: Function, *args: Any) -> Any:
    arrays = list(map(as_array, args))
    extents = common_extents(arrays)
    return tuple(x if extents_of(x) == extents else broadcast(x, extents) for x in arrays)


def _on_the_padded(function: Function, a: Any, *args: Any, **options: Any) -> Any:
    if not is_bounded(a) or any(map(is_bounded, (*args, *options.values()))):
        return NotImplemented
    result = dispatch.call(function, (a.padded, *args), options)
    if result is a.padded:
        return a
    is_view = result.buffer is a.buffer
    return view_of(a, result, a.extents) if is_view else as_new(result, a.extents)


@rule(np.real, np.imag, np.copy, np.ndarray.copy, *(dtype.type for dtype in dtypes.KINDS))
def copy(function: Function, a: Any) -> Any:
    return _on_the_padded(function, a)


@rule(np.array, np.asarray, np.asanyarray, np.astype, np.ndarray.astype)
@rule(np.zeros_like, np.ones_like, np.empty_like)
def cast(function: Function, a: Any, dtype: Any = None, **options: Any) -> Any:
    if not options.keys() <= {"copy", "casting", "subok"}:
        return NotImplemented
    if is_bounded(a) and dtype is not None and np.dtype(dtype) not in dtypes.KINDS:
        return dispatch.call(function, (a.settled(), dtype), options)
    return _on_the_padded(function, as_array(a), dtype, **options)


@rule(np.full_like)
def full_like(function: Function, a: Any, fill_value: Any, dtype: Any = None) -> Any:
    return NotImplemented if np.ndim(fill_value) else _on_the_padded(function, a, fill_value, dtype)


@rule(*_ELEMENTWISE_IN)
def in_one_argument(function: Function, *args: Any, **options: Any) -> Any:
    position = _ELEMENTWISE_IN[function]
    if len(args) <= position or not is_bounded(x := args[position]):
        return NotImplemented
    harmless = _filled(x.padded, x.extents, 0)
    others = [harmless if i == position else other for i, other in enumerate(args)]
    return as_new(dispatch.call(function, tuple(others), options), x.extents)


@rule(np.ndarray.view)
def view(function: Function, a: Any, dtype: Any) -> Any:
    """Only a known array has a view of another dtype, and a settled one may be known."""
    return dispatch.call(function, (a.settled(), dtype), {})
