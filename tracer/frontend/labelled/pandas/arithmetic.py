"""Elementwise work and products, on operands that are aligned as pandas aligns them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.arrays.conversion import as_array, result_type
from tracer.base import dtypes
from tracer.frontend import dispatch
from tracer.frontend.foreign_arrays import refusal
from tracer.frontend.labelled.hooks import is_given_traced
from tracer.frontend.labelled.missing import product_with_gaps
from tracer.frontend.labelled.pandas.references import filled, moved
from tracer.frontend.labelled.pandas.stand_ins import (
    RULES,
    as_sketched,
    constant,
    dtype_of,
    is_labelled,
    labelled,
    rule,
    sketched,
    sketched_method,
    values_of,
)
from tracer.frontend.registry import Array, Function, name_of

ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.true_divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
}
COMPARISONS = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
SYNONYMS = {"subtract": "sub", "multiply": "mul", "div": "truediv", "divide": "truediv"}
_DIVISIONS = {np.floor_divide, np.remainder, np.divmod}


def axis_number(axis: Any) -> int:
    return int(axis in (1, "columns"))


def _conformed(x: Any, sketch: Any, axis: int) -> Array:
    """The values of `x`, to broadcast against those of a result. A vector runs along `axis`."""
    if is_labelled(x):
        wanted = sketch.axes if x.ndim == sketch.ndim else [sketch.axes[axis]]
        for i, labels in enumerate(wanted):
            if not x.axes[i].equals(labels):
                x = moved(x.__class__.reindex, x, **{("index", "columns")[i]: labels})
    values = values_of(x)
    return (
        as_array(values)[:, None] if (np.ndim(values), sketch.ndim, axis) == (1, 2, 0) else values
    )


def _joined(a: Any, b: Any, axis: int, level: Any) -> tuple[Any, Any]:
    """Only a join can pair off repeated labels, or the levels of a `MultiIndex`."""
    if a.ndim < b.ndim:
        return _joined(b, a, axis, level)[::-1]
    own = a.axes if a.ndim == b.ndim else [a.axes[axis]]
    if all(x.equals(y) for x, y in zip(own, b.axes, strict=True)):
        return a, b
    along = None if a.ndim == b.ndim else axis
    return moved(a.__class__.align, a, b, axis=along, level=level)  # type: ignore[no-any-return]


def _aligned(operands: Sequence[Any], sketch: Any, axis: int = 1, level: Any = None) -> list[Array]:
    if len(operands) == 2 and all(map(is_labelled, operands)):
        operands = _joined(operands[0], operands[1], axis, level)
    return [_conformed(x, sketch, axis) for x in operands]


def _computed(ufunc: np.ufunc, values: Sequence[Array], sketch: Any, **options: Any) -> Any:
    if ufunc in _DIVISIONS and result_type(*values).kind != "f":  # a zero would make it a float
        divisor = constant(values[1], "a division of integers")
        if np.any(divisor == 0):
            raise refusal("a division of integers by zero")
    result = dispatch.call(ufunc, tuple(values), options)
    return (
        tuple(map(as_sketched, sketch, result)) if ufunc.nout > 1 else as_sketched(sketch, result)
    )


def elementwise(function: Function, ufunc: np.ufunc, *operands: Any, **options: Any) -> Any:
    """`function` is `ufunc` or its operator, for which pandas aligns more kinds of operands."""
    if ufunc is np.matmul:
        return _product(function, *operands)
    sketch = sketched(function, *operands, **options)
    values = _aligned(operands, sketch[0] if ufunc.nout > 1 else sketch)
    return _computed(ufunc, values, sketch, **options)


def apply_ufunc(ufunc: np.ufunc, *operands: Any, out: Any = None, **options: Any) -> Any:
    is_general = ufunc.signature and (ufunc is not np.matmul or options)
    if is_general or len(operands) != ufunc.nin or options.keys() - {"dtype"}:
        raise refusal(f"this use of `{name_of(ufunc)}` with labels")
    result = elementwise(ufunc, ufunc, *operands, **options)
    for target in () if out is None else out if type(out) is tuple else (out,):
        if is_labelled(target) or ufunc.nout > 1:
            raise refusal("the argument `out` with labels")
        dispatch.call(np.copyto, (target, values_of(result)), {})
        vars(result)["_is_shared"] = True
    return result


def _flexible(name: str, ufunc: np.ufunc, is_reflected: bool, x: Any, *args: Any, **kw: Any) -> Any:
    sketch = sketched_method(name, x, *args, **kw)
    order = ("level", "fill_value", "axis") if x.ndim == 1 else ("axis", "level", "fill_value")
    given = dict(zip(("other", *order), args, strict=False)) | kw
    axis = axis_number(given.get("axis") if given.get("axis") is not None else 1)
    a, b = _aligned([x, given["other"]], sketch, axis, given.get("level"))
    if (filler := given.get("fill_value")) is not None:
        a, b = as_array(a), as_array(b)
        lacks_a, lacks_b = np.isnan(a), np.isnan(b)
        a, b = np.where(lacks_a & ~lacks_b, filler, a), np.where(lacks_b & ~lacks_a, filler, b)
    return _computed(ufunc, (b, a) if is_reflected else (a, b), sketch)


FLEXIBLE = {
    **{name: (ufunc, False) for name, ufunc in (ARITHMETIC | COMPARISONS).items()},
    **{name: (ARITHMETIC[usual], False) for name, usual in SYNONYMS.items()},
    **{f"r{name}": (ufunc, True) for name, ufunc in ARITHMETIC.items()},
    "rdiv": (np.true_divide, True),
}
for _name, _how in FLEXIBLE.items():
    rule(_name)(functools.partial(_flexible, _name, *_how))


def _product(function: Function, a: Any, b: Any) -> Any:
    sketch = sketched(function, a, b)
    if is_labelled(a) and is_labelled(b) and not b.index.equals(a.axes[-1]):
        b = moved(b.__class__.reindex, b, index=a.axes[-1])
    factors = (as_array(values_of(x)) for x in (a, b))
    return as_sketched(sketch, product_with_gaps(np.dot, *factors))


@rule("dot")
def dot(x: Any, other: Any) -> Any:
    return _product(x.__class__.dot, x, other)


def _mapping(name: str, function: Function, x: Any, *args: Any, **kwargs: Any) -> Any:
    sketch = sketched_method(name, x, *args, **kwargs)
    return as_sketched(sketch, function(values_of(x), *args, **kwargs))


def _rounded(values: Array, decimals: int = 0, out: None = None) -> Array:
    if not isinstance(decimals, (int, np.integer)):
        raise refusal("rounding by column")
    return np.round(values, decimals)


_MAPPINGS: dict[tuple[str, ...], Function] = {
    ("abs",): np.abs,
    ("isna", "isnull"): np.isnan,
    ("notna", "notnull"): lambda values: ~np.isnan(values),
    ("round",): _rounded,
    ("astype",): lambda values, *args, **kwargs: values,
}
for _names, _function in _MAPPINGS.items():
    rule(*_names)(functools.partial(_mapping, _names[0], _function))


def _with_its_labels(x: Any, other: Any, axis: int, what: str) -> Array:
    """For an argument whose missing labels have a meaning of their own."""
    if is_labelled(other):
        wanted = x.axes if other.ndim == x.ndim else [x.axes[axis]]
        if not all(a.isin(b).all() for a, b in zip(wanted, other.axes, strict=True)):
            raise refusal(f"{what} that lacks some labels")
    return _conformed(other, x, axis)


@rule("clip")
def clip(
    x: Any, lower: Any = None, upper: Any = None, *, axis: Any = None, out: None = None
) -> Any:
    sketch = sketched_method("clip", x, lower, upper, axis=axis, out=out)
    along = 1 if axis is None else axis_number(axis)
    bounds = []
    for bound, widest in ((lower, -np.inf), (upper, np.inf)):
        values = as_array(widest if bound is None else _with_its_labels(x, bound, along, "a bound"))
        bounds.append(np.where(np.isnan(values), widest, values))
    if not (bounds[0].ndim or bounds[1].ndim):  # pandas puts two numbers in order
        bounds = [np.minimum(*bounds), np.maximum(*bounds)]
    given = [values_of(bound) for bound in (x, lower, upper) if bound is not None]
    if not dtypes.is_inexact(dtype_of(sketch)):  # the dummies may have reached no bound
        sketch = sketch.astype(result_type(*given))
    return as_sketched(sketch, np.clip(as_array(values_of(x)), *bounds))


def _choice(name: str, x: Any, cond: Any, other: Any = np.nan, *, axis: Any = None) -> Any:
    cond, other = (item(x) if callable(item) else item for item in (cond, other))

    def choose(condition: Any) -> Any:
        return filled(lambda y, z: getattr(y, name)(condition, z, axis=axis), x, other)

    if not is_given_traced(cond):
        return choose(constant(cond, "a condition"))
    sketched_method(name, x, cond, other, axis=axis)
    replaced = choose(np.full(x.shape, name == "mask"))
    keeps = as_array(_with_its_labels(x, cond, 0, "a condition")).astype(bool) ^ (name == "mask")
    values = np.where(keeps, values_of(x), values_of(replaced))
    return labelled(sketched(lambda y: y, x), values)


rule("where")(functools.partial(_choice, "where"))
rule("mask")(functools.partial(_choice, "mask"))


@rule("fillna")
def fillna(x: Any, value: Any) -> Any:
    sketch, values = sketched_method("fillna", x, value), as_array(values_of(x))
    if not dtypes.is_inexact(values.dtype):
        return x.copy()
    gaps = labelled(sketch, np.full(x.shape, np.nan, dtype_of(sketch)))
    fillers = filled(lambda y, z: y.fillna(z), gaps, value)
    return as_sketched(sketch, np.where(np.isnan(values), values_of(fillers), values))


@rule("diff")
def diff(x: Any, periods: int = 1, axis: Any = 0) -> Any:
    sketch = sketched_method("diff", x, periods, *[axis][: x.ndim - 1])
    return as_sketched(sketch, values_of(x - RULES["shift"](x, periods, axis=axis)))
