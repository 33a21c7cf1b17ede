"""Constructors, and changes in place, by which a real object becomes a stand-in."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import pandas as pd

from tracer.arrays.base import ArrayLike
from tracer.arrays.conversion import as_operand
from tracer.base.errors import TracingTypeError
from tracer.base.reach import reachable
from tracer.frontend.foreign_arrays import refusal
from tracer.frontend.labelled.hooks import is_given_traced
from tracer.frontend.labelled.pandas.references import filled, moved
from tracer.frontend.labelled.pandas.stand_ins import (
    COPIES_ON_WRITE,
    REAL,
    Labelled,
    become,
    constant,
    labelled,
    rule,
    sketched,
)
from tracer.frontend.labelled.pandas.structure import as_key
from tracer.frontend.registry import Function
from tracer.recording.journal import CannotRoll
from tracer.recording.trace import active_trial, current_scope

_POSITIONAL = {
    pd.Series: ("index", "dtype", "name", "copy"),
    pd.DataFrame: ("index", "columns", "dtype", "copy"),
}


def _as_data(x: Any) -> Any:
    """pandas gathers what a callback gives in an array of objects."""
    if type(x) is dict:
        return {key: _as_data(item) for key, item in x.items()}
    if type(x) is np.ndarray and x.dtype == object and is_given_traced(x):
        x = x.tolist()
    is_vector = type(x) is list and all(isinstance(item, (float, np.floating)) for item in x)
    return as_operand(x) if is_vector and is_given_traced(x) else x


def initialise(new: Any, data: Any = None, *args: Any, **kwargs: Any) -> None:
    if (cls := type(new)) not in REAL:
        raise refusal(f"making a `{cls.__name__}`")
    options = constant(dict(zip(_POSITIONAL[cls], args, strict=False)) | kwargs, "making labels")
    dtype, copy = options.pop("dtype", None), options.pop("copy", None)
    if isinstance(data, ArrayLike) and data.ndim and not COPIES_ON_WRITE and copy is None:
        copy = False
    sketch = sketched(cls, data, **options) if copy is False else None
    if isinstance(data, ArrayLike) and sketch is not None and sketch.shape == data.shape:
        result = labelled(sketch, data)
    else:
        result = moved(cls, _as_data(data), **options)
    if copy is False and type(result) is Labelled:
        vars(result)["_is_shared"] = True
    become(new, result if dtype is None else result.astype(dtype))


def _replace(x: Any, new: Any, *, changes_elements: bool) -> None:
    if (trial := active_trial()) and id(x) not in trial.created:
        raise CannotRoll(f"it changes a `{x.__class__.__name__}`", "Make a new one in its place.")
    if type(x) is Labelled:
        is_shared = x._is_shared and changes_elements
    else:  # it outlives the trace, or before pandas 3 it may have views
        is_shared = changes_elements and not COPIES_ON_WRITE
        is_shared = is_shared or any(x is y for _, y in reachable(*current_scope().trace.roots))
    if is_shared:
        raise TracingTypeError.at_line(
            f"this `{x.__class__.__name__}` is changed in place with traced values, and whatever "
            "shares it would miss the change.",
            "Make a new one, as by `frame.assign` or `s = s + x`, or use `.to_numpy().copy()`.",
        )
    was_shared = type(x) is Labelled and x._is_shared
    become(x, new)
    if type(x) is Labelled:
        vars(x)["_is_shared"] = was_shared


def _on_a_copy(change: Function, x: Any, *values: Any) -> Any:
    change(copy := x.copy(), *values)
    return copy


def _with_column(x: Any, key: Any, value: Any) -> Any:
    change = functools.partial(_on_a_copy, lambda y, z: y.__setitem__(key, z))
    return moved(change, x, _as_data(value))


@rule("assign")
def assign(x: Any, **columns: Any) -> Any:
    for name, value in columns.items():
        x = _with_column(x, name, value(x) if callable(value) else value)
    return x if columns else x.copy()


@rule("insert")
def insert(x: Any, loc: int, column: Any, value: Any) -> None:
    change = functools.partial(_on_a_copy, lambda y, z: y.insert(loc, column, z))
    _replace(x, moved(change, x, _as_data(value)), changes_elements=False)


@rule("_store")
def store(x: Any, indexer: str | None, key: Any, value: Any) -> None:
    key = as_key(key, x)

    def change(y: Any, z: Any) -> None:
        (y if indexer is None else getattr(y, indexer))[key] = z

    new = filled(functools.partial(_on_a_copy, change), x, _as_data(value))
    _replace(x, new, changes_elements=True)


@rule("__setitem__")
def set_item(x: Any, key: Any, value: Any) -> None:
    labels = key if type(key) is list else [key]
    if x.ndim > 1 and all(type(label) in (str, int) for label in labels):
        _replace(x, _with_column(x, key, value), changes_elements=False)
    else:
        store(x, None, key, value)


@rule("__delitem__")
def delete_item(x: Any, key: Any) -> None:
    change = functools.partial(_on_a_copy, lambda y: y.__delitem__(key))
    _replace(x, moved(change, x), changes_elements=False)


@rule("__setattr__")
def set_attribute(x: Any, name: str, value: Any) -> None:
    if name in ("index", "columns")[: x.ndim] or (name, x.ndim) == ("name", 1):
        value = constant(value, "making labels")
        sketch = _on_a_copy(setattr, x._sketch, name, value)
        _replace(x, labelled(sketch, x._array, x._is_traced), changes_elements=False)
    elif name in x.axes[-1]:
        set_item(x, name, value)
    else:
        raise refusal(f"setting the attribute `{name}` of a `{x.__class__.__name__}`")


def in_place(operator: Function, x: Any, other: Any) -> Any:
    result = operator(x, other)
    if not all(a.equals(b) for a, b in zip(result.axes, x.axes, strict=True)):
        result = moved(result.__class__.reindex_like, result, x)
    if x.ndim == 1:
        result = result.rename(x.name).copy()
    _replace(x, result, changes_elements=not COPIES_ON_WRITE)
    return x
