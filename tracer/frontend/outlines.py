"""The outline of a plain argument: all that a call's ops depend on, and none of its numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from tracer.arrays import layout, views
from tracer.arrays.base import PythonKind
from tracer.arrays.traced import Traced, TracedArray, TracedScalar
from tracer.base import dtypes
from tracer.base.dtypes import NDArray
from tracer.ir import Value

Outline = Any
"""One of these, in plain tuples since they are made for each operation:

- `(Traced, shape and dtype, python_kind, order, transposes)` for a stand-in with IR contents;
- `(ndarray, shape and dtype, python_kind, order, ())` for known contents;
- `(float,)`, `(int,)` or `(NoneType,)`;
- `(list, outlines)` or `(tuple, outlines)`.
"""

_MOST_LEAVES = 64
_ARRAY = PythonKind.ARRAY
_ATOMS_OF_KEYS = frozenset({int, type(None), type(...)})


class NotPlain(Exception):
    """The argument has no outline."""


def _of_stand_in(x: Traced) -> Outline:
    buffer, steps = x.buffer, x.steps
    if buffer.is_integral_if is not None:
        raise NotPlain
    if not isinstance(buffer.contents, Value):
        if not (x.is_known and x.is_c_ordered):
            raise NotPlain
        return ndarray, x.type, x.python_kind, layout.C_ORDER[x.ndim], ()
    if not steps:
        return Traced, x.type, x.python_kind, buffer.order, ()
    if x.is_c_ordered:
        return Traced, x.type, x.python_kind, layout.C_ORDER[len(x.type.shape)], ()
    if len(steps) == 1 and type(steps[0]) is views.Transpose:
        return Traced, buffer.contents.type, x.python_kind, buffer.order, steps
    raise NotPlain


def _of_ndarray(x: NDArray) -> Outline:
    if x.dtype not in dtypes.KINDS:
        raise NotPlain
    return ndarray, (x.shape, x.dtype), _ARRAY, layout.order_of(x), ()


def _of_int(x: int) -> Outline:
    if not -(2**62) < x < 2**62:  # NumPy has ways of its own with what may not fit
        raise NotPlain
    return (int,)


_OF_LEAF: dict[type, Callable[[Any], Outline]] = {
    TracedArray: _of_stand_in,
    TracedScalar: _of_stand_in,
    ndarray: _of_ndarray,
    np.float32: lambda x: (ndarray, ((), x.dtype), _ARRAY, (), ()),
    np.float64: lambda x: (ndarray, ((), x.dtype), _ARRAY, (), ()),
    float: lambda _: (float,),
    int: _of_int,
    type(None): lambda _: (type(None),),
}


def of_operands(items: Sequence[Any], leaves: list[Any]) -> tuple[Outline, ...]:
    """Also append to `leaves` all that is not a list or a tuple."""
    outlines = []
    for x in items:
        cls = type(x)
        if cls in _OF_LEAF:
            outlines.append(_OF_LEAF[cls](x))
            leaves.append(x)
        elif cls in (list, tuple) and 0 < len(x) <= _MOST_LEAVES - len(leaves):
            outlines.append((cls, inner := of_operands(x, leaves)))
            if any(item[0] is ndarray for item in inner):  # NumPy itself would rearrange it
                raise NotPlain
        else:
            raise NotPlain
    return tuple(outlines)


def of_option(x: Any) -> tuple[type, Any]:
    """For an argument such as `axis` or `keepdims`. It has the class, since `True == 1`."""
    if x is None or type(x) in (int, bool) or (type(x) is tuple and {int}.issuperset(map(type, x))):
        return type(x), x
    raise NotPlain


def of_basic_key(key: Any) -> tuple[Any, ...] | None:
    """The items of a key, if they are all constants. A slice becomes a tuple, which has a hash."""
    items: list[Any] = []
    for item in key if type(key) is tuple else (key,):
        if type(item) is slice:
            items.append(ends := (item.start, item.stop, item.step))
            if not _ATOMS_OF_KEYS.issuperset(map(type, ends)):
                return None
        elif type(item) in _ATOMS_OF_KEYS:
            items.append(item)
        else:
            return None
    return tuple(items)
