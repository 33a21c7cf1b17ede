"""Calls that only move elements. pandas runs them on references, and we gather what those name.

A reference is a complex number: its real part is a position, and its imaginary part marks it off
from any constant or NaN that pandas puts beside it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from tracer.arrays.conversion import as_array
from tracer.base import dtypes
from tracer.base.dtypes import DType, NDArray
from tracer.frontend.foreign_arrays import refusal
from tracer.frontend.labelled.pandas.stand_ins import (
    REAL,
    Labelled,
    dtype_of,
    labelled,
    mapped,
    sketched,
)
from tracer.frontend.registry import Array, Function

_MARK = 0.577215664901532


class _Pool:
    """The traced elements of a call's arguments, end to end."""

    def __init__(self) -> None:
        self._arrays: list[Array] = []

    def references_to(self, x: Any) -> Any:
        array = as_array(x._array if type(x) is Labelled else x)
        start = sum(earlier.size for earlier in self._arrays)
        self._arrays.append(array)
        references = np.arange(start, start + array.size).reshape(array.shape) + _MARK * 1j
        if type(x) is Labelled:
            return labelled(x._sketch, references, x._is_traced)
        return references[()]

    def gathered(self, references: NDArray, constants: NDArray) -> Array:
        if not dtypes.is_inexact(constants.dtype) and self._is_inexact(references):
            raise refusal("a store of floats among integers")
        is_reference = references.imag == _MARK
        positions = np.where(is_reference, references.real, 0).astype(np.intp)
        values = _taken(self._joined(constants.dtype), positions)
        return values if is_reference.all() else np.where(is_reference, values, constants)

    def _is_inexact(self, references: NDArray) -> bool:
        flags = [dtypes.is_inexact(array.dtype) for array in self._arrays]
        positions = references.real[references.imag == _MARK].astype(np.intp)
        return bool(np.repeat(flags, [array.size for array in self._arrays])[positions].any())

    def _joined(self, dtype: DType) -> Array:
        flat = [array.reshape(-1).astype(dtype) for array in self._arrays]
        return np.concatenate(flat) if len(flat) > 1 else flat[0]

    def resolved(self, result: Any, sketch: Any) -> Any:
        """The real result, given those for references and for dummies."""
        if type(sketch) is tuple:
            return tuple(map(self.resolved, result, sketch))
        if type(sketch) not in REAL:
            if not _has_references(np.asarray(result)):
                return sketch
            return self.gathered(np.asarray(result), np.asarray(sketch))[()]
        for axis in result.axes:
            if any(level.dtype.kind == "c" for level in getattr(axis, "levels", [axis])):
                raise refusal("making labels")
        if sketch.ndim == 1 or set(result.dtypes) == {np.dtype(complex)}:
            if not _has_references(result.to_numpy()):
                return sketch
            if sketch.ndim == 1 or len(set(sketch.dtypes)) == 1:
                return self._with_labels(result, sketch, sketch, None)
        is_traced = np.array([_has_references(x.to_numpy()) for _, x in result.items()], bool)
        if not is_traced.any():
            return sketch
        parts = result.iloc[:, is_traced], sketch.iloc[:, is_traced]
        return self._with_labels(*parts, sketch, None if is_traced.all() else is_traced)

    def _with_labels(self, result: Any, part: Any, sketch: Any, is_traced: NDArray | None) -> Any:
        constants = part.to_numpy(dtype_of(part))
        return labelled(sketch, self.gathered(result.to_numpy(complex), constants), is_traced)


def _has_references(array: NDArray) -> bool:
    if array.dtype == object:
        return any(isinstance(x, complex) and x.imag == _MARK for x in array.flat)
    return array.dtype.kind == "c" and bool(np.any(array.imag == _MARK))


def _taken(vector: Array, positions: NDArray) -> Array:
    """By a slice where that will do."""
    flat = positions.ravel()
    step = int(flat[1] - flat[0]) if flat.size > 1 else 1
    if step > 0 and np.all(np.diff(flat) == step):
        return vector[flat[0] : flat[-1] + 1 : step].reshape(positions.shape).copy()
    return vector[positions]


def moved(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, which must not look at the traced values in those."""
    sketch, pool = sketched(function, *args, **kwargs), _Pool()
    result = function(*mapped(pool.references_to, args), **mapped(pool.references_to, kwargs))
    return pool.resolved(result, sketch)


def filled(function: Function, target: Any, value: Any) -> Any:
    """Like `moved`, for a function that puts `value` among the elements of `target`."""
    sketch, pool = sketched(function, target, value), _Pool()
    target, value = mapped(pool.references_to, (target, value))
    return pool.resolved(function(_widened(target), value), sketch)


def _widened(x: Any) -> Any:
    """With room for references in each column of numbers."""

    def is_number(dtype: Any) -> bool:
        return isinstance(dtype, np.dtype) and dtype.kind in "biuf"

    if type(x) is pd.Series:
        return x.astype(complex) if is_number(x.dtype) else x
    return x.astype({name: complex for name, dtype in x.dtypes.items() if is_number(dtype)})
