"""xarray computes with any class of array, so a real `DataArray` holds our stand-in.

These rules cover only the ways in and out.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr
from xarray.core import duck_array_ops

from tracer.arrays.base import ArrayLike
from tracer.arrays.conversion import as_array
from tracer.arrays.labels import VALUES_OF
from tracer.arrays.takeover import taken_over
from tracer.arrays.traced import Traced
from tracer.base import trees
from tracer.frontend.foreign_arrays import LIBRARIES, Library, refusal
from tracer.frontend.labelled.hooks import READERS, hook, is_given_traced
from tracer.frontend.labelled.missing import product_with_gaps
from tracer.frontend.registry import Function

_HAVE_EFFECTS = (
    *("_", "clear", "close", "dump", "info", "load", "open", "plot", "pop", "register", "save"),
    *("set_close", "set_options", "show", "to_netcdf", "to_zarr", "update"),
)
"""How the names of such functions and methods begin."""


def _arrays_in(x: Any) -> list[Any]:
    """Without loading those that are still in a file."""
    if isinstance(x, xr.Dataset):
        return [variable._data for variable in x.variables.values()]
    return [getattr(x, "variable", x)._data] if isinstance(x, (xr.DataArray, xr.Variable)) else [x]


def _is_traced(x: Any) -> bool:
    return any(isinstance(array, ArrayLike) for array in _arrays_in(x))


def _must_stay_traced(operands: tuple[Any, ...]) -> bool:
    return is_given_traced([array for x in operands for array in _arrays_in(x)])


def _apply_ufunc(ufunc: np.ufunc, *operands: Any, **options: Any) -> Any:
    first = next(x for x in operands if type(x) in LIBRARIES)
    return first.__array_ufunc__(ufunc, "__call__", *operands, **options)


def _to_ndarray(x: Any, *args: Any, **kwargs: Any) -> Any:
    if _must_stay_traced((x,)):
        raise refusal(f"a conversion of a `{type(x).__name__}` by code that is not traced")
    return x.data.__array__(*args, **kwargs)


def _einsum(subscripts: str, *factors: Any, **options: Any) -> Any:
    def product(*arrays: Any) -> Any:
        return np.einsum(subscripts, *arrays, **options)

    return product_with_gaps(product, *map(as_array, factors))


def _storing(method: Function) -> Function:
    """A variable's ndarray has to make way for a stand-in before it gets a traced value."""

    def store(target: Any, *args: Any) -> Any:
        if type(target._data) is np.ndarray:
            target._data = taken_over(target._data)
        if not isinstance(target._data, ArrayLike):
            raise refusal("a store into this `DataArray`")
        return method(target, *args)

    return store


class _Labels:
    """All of a `DataArray` but its data."""

    def __init__(self, x: Any) -> None:
        self._like = x.copy(deep=False, data=np.broadcast_to(False, x.shape))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Labels) and bool(self._like.identical(other._like))

    def __hash__(self) -> int:
        return hash(self._like.dims)

    def children_in(self, seed: Any) -> list[Any]:
        if isinstance(seed, xr.DataArray):
            seed = seed.reindex_like(self._like).transpose(*self._like.dims).data
        return [seed]

    def around(self, children: list[Any]) -> Any:
        (data,) = children
        if data is None or np.shape(data) != self._like.shape:  # as for a batch of them
            return data
        return self._like.copy(deep=False, data=data)


def _parts(x: Any) -> Any:
    """Constant data is a leaf, so that it stays constant as an argument."""
    (data,) = _arrays_in(x)
    return (_Labels.around, _Labels(x), [data]) if isinstance(data, Traced) else None


_XARRAY = Library(_is_traced, _apply_ufunc, wrapping=frozenset({np.clip}))
_CLASSES = xr.DataArray, xr.Variable
LIBRARIES.update(dict.fromkeys((*_CLASSES, xr.Dataset), _XARRAY))
VALUES_OF.update(dict.fromkeys(_CLASSES, lambda x: x.data))
READERS["xarray"] = lambda name: not name.startswith(_HAVE_EFFECTS)
trees.register_class(xr.DataArray, _parts)
hook(_CLASSES, "__array__", _to_ndarray, lambda operands: _is_traced(operands[0]))
hook([duck_array_ops], "einsum", _einsum)
for _name in ("__setitem__", "_inplace_binary_op"):
    hook([xr.Variable], _name, _storing(getattr(xr.Variable, _name)), _must_stay_traced)
