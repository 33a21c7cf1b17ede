"""Interpolation between scattered points, which are constants. The host locates the queries."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy.interpolate import LinearNDInterpolator, NearestNDInterpolator

from tracer.arrays.conversion import as_array
from tracer.base import dtypes
from tracer.frontend.registry import Array, Raw, implements_method
from tracer.frontend.scipy.interpolate import basis, fields
from tracer.frontend.scipy.interpolate.grids import coordinates
from tracer.frontend.scipy.operands import doubles, from_host
from tracer.frontend.scipy.spatial.neighbours import query
from tracer.ir import Tensor


def _scaled(self: Any, args: tuple[Any, ...]) -> Array:
    xi = coordinates(args[0] if len(args) == 1 else args, self.points.shape[1])
    return xi if self.scale is None else (xi - self.offset) / self.scale


@implements_method(LinearNDInterpolator, "__init__")
def initialise_linear(
    self: Any, points: Any, values: Array, fill_value: Array = np.nan, rescale: bool = False
) -> None:
    values = doubles(values)
    template = LinearNDInterpolator(points, np.zeros(values.shape, values.dtype), rescale=rescale)
    fill_value = as_array(fill_value).astype(values.dtype)
    fields.initialise(self, template, values=values.reshape(len(values), -1), fill_value=fill_value)


@implements_method(LinearNDInterpolator, "__call__", on_host=True)
def call_linear(self: Any, *args: Raw, simplex_tolerance: float = 1.0) -> Array:
    xi, mesh = _scaled(self, args), self.tri
    locate = functools.partial(mesh.find_simplex, tol=100 * np.finfo(float).eps * simplex_tolerance)
    found = from_host(locate, Tensor(xi.shape[:-1], dtypes.int64), xi)
    affine = as_array(mesh.transform)[found]
    shares = np.sum(affine[..., :-1, :] * (xi - affine[..., -1, :])[..., None, :], -1)
    shares = np.concatenate([shares, 1 - np.sum(shares, -1, keepdims=True)], -1)
    corners = as_array(mesh.simplices)[found]
    values = basis.combined(
        self.values, [(np.moveaxis(corners, -1, 0), np.moveaxis(shares, -1, 0))]
    )
    values = np.where(found[..., None] < 0, self.fill_value, values)
    return values.reshape(xi.shape[:-1] + self.values_shape).copy()


@implements_method(NearestNDInterpolator, "__init__")
def initialise_nearest(
    self: Any, x: Any, y: Array, rescale: bool = False, tree_options: Any = None
) -> None:
    template = NearestNDInterpolator(x, np.zeros(y.shape, y.dtype), rescale, tree_options)
    fields.initialise(self, template, values=y)


@implements_method(NearestNDInterpolator, "__call__", on_host=True)
def call_nearest(self: Any, *args: Raw, **options: Any) -> Array:
    xi = _scaled(self, args)
    _, found = query(self.tree, xi.reshape(-1, xi.shape[-1]), **options)
    values = doubles(self.values)
    values = np.concatenate([values, np.full_like(values[:1], np.nan)])  # for no neighbour
    return values[found].reshape(xi.shape[:-1] + values.shape[1:]).copy()
