"""`np.vectorize`: a Python function on each element, as one loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.arrays.conversion import as_array
from tracer.arrays.merged import is_mixed
from tracer.base.errors import TracingError
from tracer.frontend import dispatch
from tracer.frontend.libraries import Entered
from tracer.frontend.registry import Function, Raw, implements_method
from tracer.ir import Value
from tracer.recording.trace import prepared, raise_if


def _for_each(function: Function, columns: Sequence[Any], start: int, stop: int) -> list[Any]:
    results = []
    for i in range(start, stop):
        results.append(function(*[column[i].item() for column in columns]))
    return results


def on_each_element(function: Function, arguments: Sequence[Any], dtypes: Any = None) -> Any:
    """`dtypes` has one for each result, or is a function of the first elements that does."""
    arrays = np.broadcast_arrays(*map(as_array, arguments))
    columns, shape = [as_array(x).reshape(-1) for x in arrays], arrays[0].shape
    if callable(dtypes):
        dtypes = dtypes(*(column[0] for column in columns))
    results = prepared(Entered(_for_each))(function, columns, 0, arrays[0].size)
    is_tuple = len(dtypes) > 1 if dtypes else False
    lists = zip(*results, strict=True) if is_tuple else [results]
    stacked = [
        dispatch.call(np.array, (list(x), dtype), {}).reshape(shape)
        for x, dtype in zip(lists, dtypes or [None], strict=True)
    ]
    return tuple(stacked) if is_tuple else stacked[0]


def _dtype_of(first: Any) -> Any:
    """NumPy casts all results to that of the first, so an `int` there truncates the rest."""
    array = dispatch.call(np.asarray, (first,), {})
    if is_mixed(first) and array.dtype.kind == "f":
        is_integer = first.is_one_that(lambda variant: np.dtype(variant.cls).kind in "biu")
        if isinstance(is_integer, Value):
            cause = "the first result of `np.vectorize` is an integer. Give it `otypes=[float]`"
            raise_if(is_integer, TracingError, cause)
    return array.dtype


@implements_method(np.vectorize, "__call__")
def vectorized(self: Raw, *args: Raw, **kwargs: Raw) -> Any:
    if self.signature or not callable(self.pyfunc):
        return NotImplemented
    given: dict[Any, Any] = dict(enumerate(args)) | kwargs
    mapped = [key for key in given if key not in self.excluded]

    def function(*elements: Any) -> Any:
        values = given | dict(zip(mapped, elements, strict=True))
        named = {name: values[name] for name in kwargs}
        return prepared(self.pyfunc)(*(values[i] for i in range(len(args))), **named)

    def from_the_first(*elements: Any) -> list[Any]:
        first = function(*elements)
        return list(map(_dtype_of, first if type(first) is tuple else [first]))

    if not mapped:
        return function()
    arguments = [given[key] for key in mapped]
    if not (self.otypes or all(as_array(x).size for x in arguments)):
        raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
    return on_each_element(function, arguments, list(self.otypes or ()) or from_the_first)
