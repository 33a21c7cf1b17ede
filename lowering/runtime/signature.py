"""A call's arguments taken apart: the signature that a trace depends on, and run-time values."""

from __future__ import annotations

import functools
import pickle
import weakref
from collections.abc import Hashable, Iterable
from types import MethodType
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from lowering import xla
from lowering.runtime.checks import PendingCheck
from lowering.runtime.device_array import DeviceArray, is_on_device
from tracer.arrays import layout, views
from tracer.arrays.base import PythonKind
from tracer.arrays.conversion import host_copy, python_kind_of
from tracer.arrays.layout import C_ORDER, Order
from tracer.arrays.traced import Traced
from tracer.base import dtypes, trees
from tracer.base.dtypes import NDArray
from tracer.base.errors import TracingTypeError
from tracer.base.settings import config
from tracer.ir import Tensor

_ARRAY = PythonKind.ARRAY
_STATELESS = frozenset({bool, int, str, type(None)})


class Dynamic(NamedTuple):
    """All that a trace may depend on of an argument that is a run-time value."""

    type: Tensor
    python_kind: PythonKind
    order: Order
    writeable: bool
    sharding: xla.Sharding | None


class Static(NamedTuple):
    """An argument whose very value is part of the signature."""

    cls: Any
    value: Any
    """A weak reference, for an object that equals only itself."""


class Arguments:
    """The arguments of one call, taken apart. Every compiled call does this, so it is one walk."""

    on_device = _has_host_arrays = False

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.tree = args, kwargs
        self.leaves: list[Any] = []
        self.inputs: list[Any] = []
        self.checks: list[PendingCheck] = []
        self.labels: list[Any] = []
        """Of the containers other than tuples and lists, each after its class."""
        self.objects: list[Any] = []
        """The static leaves that may have state."""
        self._kinds: list[tuple[Any, ...]] = []
        self._containers: list[Hashable] = []
        try:
            self._walk(args)
            if kwargs:
                self._containers.append(tuple(kwargs))
                self._walk(kwargs.values())
        except RecursionError:
            trees.flatten(self.tree)  # which says what is wrong
            raise
        self.signature: Hashable = (config(), *self._containers, None, *self._kinds)
        if self.on_device and self._has_host_arrays:
            # The call will not wait, and the caller may go on to change these.
            self.inputs = [host_copy(x) if type(x) is np.ndarray else x for x in self.inputs]

    @functools.cached_property
    def structure(self) -> trees.Structure:
        """Of `(args, kwargs)`."""
        return trees.flatten(self.tree)[1]

    @functools.cached_property
    def kinds(self) -> list[Dynamic | Static]:
        """One for each leaf. The walk makes plain tuples, which are quicker."""
        return [
            Static(first, *rest) if len(rest) == 1 else Dynamic(Tensor(*first), *rest)
            for first, *rest in self._kinds
        ]

    def _walk(self, items: Iterable[Any]) -> None:
        for x in items:
            if type(x) is DeviceArray:
                storage = x.whole() if x.steps else x.storage
                array, self.on_device = storage.array, True
                order = None if x.steps else C_ORDER[len(x.type.shape)]
                self.leaves.append(x)
                self.inputs.append(array)
                self.checks += storage.checks
                self._kinds.append((x.type, x.python_kind, order, x.writeable, array.sharding))
            elif type(x) is ndarray and x.dtype in dtypes.KINDS and (flags := x.flags).c_contiguous:
                self._has_host_arrays = True  # what `_kind_of` does, for the commonest case
                self.leaves.append(x)
                self.inputs.append(x)
                self._kinds.append(
                    ((x.shape, x.dtype), _ARRAY, C_ORDER[x.ndim], flags.writeable, None)
                )
            elif type(x) in trees.PLAIN_LEAVES or (parts := trees.opened(x)) is None:
                self.leaves.append(x)
                self._kinds.append(self._kind_of(x))
            else:  # a container, with the count of leaves at its start and at its end
                self._containers += parts[0], parts[1], len(self.leaves)
                if type(x) is not tuple and type(x) is not list:
                    self.labels += type(x), parts[1]
                self._walk(parts[2])
                self._containers.append(len(self.leaves))

    def _kind_of(self, leaf: Any) -> tuple[Any, ...]:
        python_kind = python_kind_of(leaf)
        if python_kind is None:
            if type(leaf) in _STATELESS:
                return type(leaf), leaf
            self.objects.append(leaf)
            return self._static(leaf)
        if is_on_device(leaf):
            self.on_device = True
            self.inputs.append(leaf)
            return (
                Tensor(leaf.shape, leaf.dtype),
                python_kind,
                C_ORDER[leaf.ndim],
                False,
                leaf.sharding,
            )
        array, self._has_host_arrays = np.asarray(leaf), True
        self.inputs.append(np.asarray(array, dtypes.native(array.dtype)))
        return (
            Tensor(array.shape, self.inputs[-1].dtype),
            python_kind,
            self._order_of(array),
            array.flags.writeable,
            None,
        )

    def _order_of(self, array: NDArray) -> Order:
        return layout.order_of(array) if array.flags.forc or layout.is_dense(array) else None

    def _static(self, leaf: Any) -> tuple[Any, Any]:
        return _by_value(leaf)

    def roots(self, function: object) -> tuple[Any, Any]:
        """All from which a call of `function` can reach older state."""
        return function, (*self.objects, *self.labels)

    def weakly_held(self) -> list[object]:
        owners = (x.__self__ if type(x) is MethodType else x for x in self.leaves)
        return [owner for owner in owners if _is_held_weakly(owner)]


def _is_held_weakly(leaf: object) -> bool:
    """An object that equals only itself, such as a model, may hold arrays that must be freed."""
    cls = type(leaf)
    return cls.__eq__ is object.__eq__ and bool(cls.__weakrefoffset__)


def _by_value(leaf: Any) -> tuple[Any, Any]:
    if type(leaf) is MethodType and _is_held_weakly(leaf.__self__):
        return leaf.__func__, weakref.ref(leaf.__self__)
    is_labelled = type(leaf).__module__.partition(".")[0] in ("pandas", "xarray")
    if is_labelled and not isinstance(leaf, Hashable):
        return type(leaf), pickle.dumps(leaf)  # labelled data is constant to the trace
    try:
        hash(leaf)
    except TypeError:
        raise TracingTypeError.at_line(
            f"an argument of type `{type(leaf).__name__}` is neither an array nor hashable, so a "
            "compiled function cannot tell when it changes.",
            "Convert it to an array, a tuple or a frozenset, or capture it in a closure.",
        ) from None
    return type(leaf), weakref.ref(leaf) if _is_held_weakly(leaf) else leaf  # True == 1


def overlap(a: Any, b: Any) -> bool:
    """Whether two arguments share memory."""
    if isinstance(a, DeviceArray) and isinstance(b, DeviceArray):
        if a.storage is not b.storage:
            return False
        whole = a.storage.type
    elif isinstance(a, Traced) and isinstance(b, Traced) and a.buffer is b.buffer:
        whole = a.buffer.type
    else:
        a, b = (x.known() if isinstance(x, Traced) and x.is_known else x for x in (a, b))
        are_plain = not isinstance(a, Traced) and not isinstance(b, Traced)
        return (
            are_plain
            and isinstance(a, np.ndarray)
            and isinstance(b, np.ndarray)
            and np.shares_memory(a, b)
        )
    blank = np.empty(*whole)
    return bool(np.shares_memory(views.view(a.steps, blank), views.view(b.steps, blank)))
