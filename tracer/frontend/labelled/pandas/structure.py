"""Selecting, rearranging and taking apart."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from tracer.arrays.conversion import as_array, as_value
from tracer.frontend.foreign_arrays import refusal
from tracer.frontend.labelled.pandas.references import filled, moved
from tracer.frontend.labelled.pandas.stand_ins import (
    COPIES_ON_WRITE,
    PROPERTIES,
    RULES,
    Labelled,
    constant,
    rule,
    values_of,
)
from tracer.frontend.registry import Array, Function
from tracer.recording.trace import lacks_values, raise_if

_MOVING = (
    *("copy", "drop", "droplevel", "filter", "get", "head", "infer_objects", "melt", "pivot"),
    *("rename", "rename_axis", "reorder_levels", "repeat", "reset_index", "select_dtypes"),
    *("set_axis", "set_index", "sort_index", "squeeze", "stack", "swaplevel", "tail", "take"),
    *("to_frame", "transpose", "truncate", "unstack", "xs"),
)
_COPYING = {"copy", "drop", "melt", "rename", "repeat", "reset_index", "set_axis", "take"}


def as_key(key: Any, x: Any) -> Any:
    if type(key) is tuple:
        return tuple(as_key(part, x) for part in key)
    return constant(key(x) if callable(key) else key, "a mask or a label that varies")


def _viewed(function: Function, x: Any) -> Any:
    """Before pandas 3, the result may share its elements with `x`."""
    result = moved(function, x)
    if not COPIES_ON_WRITE and type(result) is Labelled:
        vars(x)["_is_shared"] = vars(result)["_is_shared"] = True
    return result


def _moving(name: str, x: Any, *args: Any, **kwargs: Any) -> Any:
    if name == "select_dtypes":  # references have a dtype of their own
        return x[x._sketch.select_dtypes(*args, **kwargs).columns]
    args, kwargs = constant((args, kwargs), f"an argument of `{name}`")
    is_shallow = any(flag is False for flag in (*args, kwargs.get("deep"), kwargs.get("copy")))
    is_deep = name in _COPYING and not is_shallow
    return (moved if is_deep else _viewed)(lambda y: getattr(y, name)(*args, **kwargs), x)


for _name in _MOVING:
    rule(_name)(functools.partial(_moving, _name))


def _leaving_gaps(name: str, x: Any, *args: Any, fill_value: Any = np.nan, **kwargs: Any) -> Any:
    args, kwargs = constant((args, kwargs), f"an argument of `{name}`")
    if fill_value is np.nan:
        return moved(lambda y: getattr(y, name)(*args, **kwargs), x)
    return filled(lambda y, z: getattr(y, name)(*args, fill_value=z, **kwargs), x, fill_value)


rule("shift")(functools.partial(_leaving_gaps, "shift"))
rule("reindex")(functools.partial(_leaving_gaps, "reindex"))


@rule("__getitem__")
def get_item(x: Any, key: Any) -> Any:
    key = as_key(key, x)
    return _viewed(lambda y: y[key], x)


class Indexer:
    """`loc`, `iloc`, `at` or `iat`."""

    def __init__(self, name: str, x: Any) -> None:
        self._name, self._labelled = name, x

    def __getitem__(self, key: Any) -> Any:
        key = as_key(key, self._labelled)
        return _viewed(lambda y: getattr(y, self._name)[key], self._labelled)

    def __setitem__(self, key: Any, value: Any) -> None:
        RULES["_store"](self._labelled, self._name, key, value)


def require_constant_keys(x: Any, keys: Any) -> None:
    """`keys` name columns whose values pandas is about to look at."""
    if type(x) is Labelled and x.ndim > 1:
        traced = x.columns if x._is_traced is None else x.columns[x._is_traced]
        for key in keys if type(keys) in (list, tuple) else [keys]:
            if pd.api.types.is_hashable(key) and key in traced:
                raise refusal(f"using the column {key!r} as a key")


@rule("sort_values")
def sort_values(x: Any, by: Any, *, ascending: Any = True, ignore_index: bool = False) -> Any:
    require_constant_keys(x, by)
    return moved(lambda y: y.sort_values(by, ascending=ascending, ignore_index=ignore_index), x)


@rule("align")
def align(x: Any, other: Any, join: str = "outer", axis: Any = None, level: Any = None) -> Any:
    return moved(x.__class__.align, x, other, join=join, axis=axis, level=level)


@rule("reindex_like")
def reindex_like(x: Any, other: Any) -> Any:
    return moved(x.__class__.reindex_like, x, other)


@rule("join")
def join(x: Any, other: Any, on: Any = None, how: str = "left", **options: Any) -> Any:
    require_constant_keys(x, on)
    return moved(x.__class__.join, x, other, constant(on, "a key"), how, **options)


@rule("merge")
def merge(x: Any, right: Any, how: str = "inner", on: Any = None, **options: Any) -> Any:
    on, options = constant((on, options), "a key")
    frames = [y.to_frame() if y.ndim == 1 else y for y in (x, right)]
    shared = list(frames[0].columns.intersection(frames[1].columns)) if on is None else on
    for frame, side in zip(frames, ("left_on", "right_on"), strict=True):
        require_constant_keys(frame, options.get(side, shared))
    return moved(pd.merge, x, right, how, on, **options)


@rule("dropna")
def dropna(x: Any) -> Any:
    def whole_rows(y: Any) -> Any:
        is_present = ~np.isnan(y._array if y is x else values_of(y))
        return is_present.all(axis=1) if y.ndim > 1 else is_present

    is_whole = as_array(whole_rows(x))
    expected = whole_rows(x._sketch if x._is_traced is None else x._sketch.loc[:, x._is_traced])
    if lacks_values():
        cause = "under `compile`, `dropna` can drop only the NaNs of constant data"
        raise_if(as_value(is_whole != expected), ValueError, f"{cause}; use `.to_numpy()`")
    else:
        expected = is_whole.concrete("`dropna`")
    if x._is_traced is not None:
        expected = expected & x._sketch.loc[:, ~x._is_traced].notna().all(axis=1).to_numpy()
    return x[expected]


@rule("map")
def map_elements(x: Any, function: Any) -> Any:
    if x.ndim > 1 or (type(x) is Labelled and not callable(function)):
        raise refusal("this use of `map`")
    if not callable(function):
        return moved(pd.Series.map, x, function)
    if isinstance(function, np.ufunc):
        return function(x)
    return pd.Series([function(element) for element in x], x.index, name=x.name)


@rule("apply")
def apply(x: Any, func: Any, axis: Any = 0) -> Any:
    if isinstance(func, np.ufunc):
        return func(x)
    if not callable(func):
        raise refusal("this use of `apply`")
    if x.ndim == 1:
        return map_elements(x, func)
    parts = x if axis in (0, "index") else x.T
    results = [func(part) for _, part in parts.items()]
    if any(np.ndim(result) for result in results):
        raise refusal("`apply` of a function that gives more than a number")
    return pd.Series(results, parts.columns)


def lent(x: Any) -> Array:
    """The values, as a view that cannot be written."""
    vars(x)["_is_shared"] = True
    return np.broadcast_to(values_of(x), x.shape)


@rule("to_numpy")
def to_numpy(x: Any, dtype: Any = None, copy: bool = False) -> Array:
    is_new = copy or (dtype is not None and np.dtype(dtype) != values_of(x).dtype)
    return values_of(x).astype(dtype or values_of(x).dtype) if is_new else lent(x)


@rule("item")
def item(x: Any) -> Any:
    x._sketch.item()
    return as_array(values_of(x)).item()


@rule("items")
def items(x: Any) -> Iterator[tuple[Any, Any]]:
    parts = x if x.ndim == 1 else (x.iloc[:, j] for j in range(x.shape[1]))
    return zip(x.axes[-1], parts, strict=True)


rule("tolist", "to_list")(lambda x: list(x))
rule("pipe")(lambda x, func, *args, **kwargs: func(x, *args, **kwargs))
PROPERTIES.update({name: functools.partial(Indexer, name) for name in ("loc", "iloc", "at", "iat")})
PROPERTIES.update(values=lent, T=RULES["transpose"])
