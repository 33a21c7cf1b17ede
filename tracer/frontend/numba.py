"""A function that Numba has compiled is traced through the Python that it was made from."""

from __future__ import annotations

from typing import Any

from numba.core.dispatcher import Dispatcher
from numba.np.ufunc.dufunc import DUFunc

from tracer.frontend.elementwise_calls import on_each_element
from tracer.frontend.registry import Raw, implements_method
from tracer.recording.trace import prepared


@implements_method(Dispatcher, "__call__")
def jitted(self: Raw, *args: Raw, **kwargs: Raw) -> Any:
    return prepared(self.py_func)(*args, **kwargs)


@implements_method(DUFunc, "__call__")
def vectorized(self: Raw, *args: Raw) -> Any:
    if len(args) != self.nin:
        return NotImplemented
    return on_each_element(self.__wrapped__, args)[()]
