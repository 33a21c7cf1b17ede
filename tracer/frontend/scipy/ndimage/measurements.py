"""Sums and moments over the labelled regions of an image."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import ndimage

from tracer import ops
from tracer.arrays.conversion import as_array, as_value
from tracer.arrays.traced import fresh
from tracer.frontend.registry import Array, Function, implements


class _Regions:
    def __init__(self, shape: tuple[int, ...], labels: Array, index: Any) -> None:
        self._wanted = None
        if labels is None or not np.ndim(index):
            mask = True if labels is None else labels > 0 if index is None else labels == index
            self._mask = np.broadcast_to(mask, shape)
            return
        names, inverse = np.unique(index, return_inverse=True)
        labels, self._count = np.broadcast_to(labels, shape), len(names) + 1
        slots = np.minimum(np.searchsorted(names, labels), len(names) - 1)
        is_named = np.take(as_array(names), slots) == labels
        self._slots = as_value(np.where(is_named, slots, len(names)))
        self._wanted = inverse.reshape(np.shape(index))

    def _in_each_slot(self, x: Array) -> Array:
        zeros = ops.full((self._count,), 0, np.dtype(float))
        return fresh(ops.scatter_add(zeros, as_value(x, zeros.dtype), self._slots, axes=(0,)))

    def sums(self, x: Array) -> Array:
        if self._wanted is None:
            return np.where(self._mask, x, np.zeros((), x.dtype)).sum()
        return self._in_each_slot(x)[self._wanted]

    def means(self, x: Array) -> Array:
        return self.sums(x) / self.sums(np.ones(x.shape))

    def variances(self, x: Array) -> Array:
        if self._wanted is None:
            return self.means((x - self.sums(x) / self.sums(np.ones_like(x))) ** 2)
        means = self._in_each_slot(x) / np.maximum(self._in_each_slot(np.ones(x.shape)), 1)
        return self.means((x - fresh(ops.gather(as_value(means), self._slots, axes=(0,)))) ** 2)

    def centres(self, x: Array) -> Any:
        grids = np.indices(x.shape, float, sparse=True)
        mass = self.sums(x)
        centre = tuple(self.sums(x * grid) / mass for grid in grids)
        return centre if self._wanted is None else list(zip(*centre, strict=True))


def _implement(measure: Function, *functions: Function) -> None:
    @implements(*functions)
    def measured(input: Array, labels: Array = None, index: Any = None) -> Any:
        if input.dtype.kind == "c":
            return NotImplemented
        return measure(_Regions(input.shape, labels, index), input)


_implement(_Regions.sums, ndimage.sum_labels, ndimage.sum)
_implement(_Regions.means, ndimage.mean)
_implement(_Regions.variances, ndimage.variance)
_implement(lambda regions, x: np.sqrt(regions.variances(x)), ndimage.standard_deviation)
_implement(_Regions.centres, ndimage.center_of_mass)
