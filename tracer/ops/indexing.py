"""Ops that read and write at positions known only at run time. All of them clamp."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.base.dtypes import NDArray, at_least_single, int64
from tracer.ir import Axes, Constant, Op, Shape, Tensor, Trait, Value, op, require
from tracer.ops.shapes import box, other_axes, require_axes


def _clamped(starts: Sequence[Any], sizes: Shape, shape: Shape) -> Axes:
    """Where a window really starts, once it is moved to fit in the array."""
    bounds = zip(starts, sizes, shape, strict=True)
    return tuple([min(max(int(start), 0), length - size) for start, size, length in bounds])


def fixed_corner(starts: Sequence[Value], sizes: Shape, shape: Shape) -> Axes | None:
    """The clamped corner of a window, if all of its starts are constants."""
    fixed = [start.array for start in starts if isinstance(start, Constant)]
    return _clamped(fixed, sizes, shape) if len(fixed) == len(starts) else None


def _window(x: NDArray, starts: Sequence[NDArray], sizes: Shape) -> NDArray:
    corner = _clamped(starts, sizes, x.shape)
    return box(x, (slice(i, i + size) for i, size in zip(corner, sizes, strict=True)))


def _require_window(x: Tensor, starts: Sequence[Tensor], sizes: Shape) -> None:
    require(starts == (Tensor((), int64),) * x.ndim, "one int64 start for each axis")
    require(all(0 <= s <= n for s, n in zip(sizes, x.shape, strict=True)), "the window must fit")


@op(
    "stablehlo.dynamic_slice",
    lambda x, *starts, slice_sizes: _window(x, starts, slice_sizes),
    Trait.READ,
    Trait.SHIFT,
)
def dynamic_slice(x: Tensor, *starts: Tensor, slice_sizes: Shape) -> Tensor:
    _require_window(x, starts, slice_sizes)
    return Tensor(slice_sizes, x.dtype)


def _update_slice(x: NDArray, update: NDArray, *starts: NDArray) -> NDArray:
    result = x.copy()
    _window(result, starts, update.shape)[...] = update
    return result


@op("stablehlo.dynamic_update_slice", _update_slice, Trait.WRITE)
def dynamic_update_slice(x: Tensor, update: Tensor, *starts: Tensor) -> Tensor:
    require(update.dtype == x.dtype, "one element type")
    _require_window(x, starts, update.shape)
    return x


def _points(x: NDArray, indices: Sequence[NDArray], axes: Axes) -> tuple[NDArray, Any]:
    """A view of `x` with the indexed axes first, and the index that selects the points."""
    clamped = [np.clip(i, 0, x.shape[axis] - 1) for i, axis in zip(indices, axes, strict=True)]
    return x.transpose(*axes, *other_axes(x.ndim, axes)), tuple(clamped)


def _gather(x: NDArray, *indices: NDArray, axes: Axes) -> Any:
    view, key = _points(x, indices, axes)
    return view[key]


def _points_type(x: Tensor, indices: Sequence[Tensor], axes: Axes) -> Tensor:
    require_axes(axes, x.ndim)
    require(axes and list(axes) == sorted(axes), "the axes must ascend")
    require(indices == (Tensor(indices[0].shape, int64),) * len(axes), "one index for each axis")
    rest = [x.shape[axis] for axis in other_axes(x.ndim, axes)]
    return Tensor((*indices[0].shape, *rest), x.dtype)


@op("ad.gather", _gather, Trait.READ, Trait.SHIFT)
def gather(x: Tensor, *indices: Tensor, axes: Axes) -> Tensor:
    """Index `axes` with one array each. The result has their shape, then the other axes."""
    return _points_type(x, indices, axes)


def _scatter(name: str, write: Callable[[NDArray, Any, NDArray], None]) -> Op:
    """Declare an op that writes `updates` where `gather` would read them."""

    def evaluate(x: NDArray, updates: NDArray, *indices: NDArray, axes: Axes) -> NDArray:
        result = x.astype(at_least_single(x.dtype))
        write(*_points(result, indices, axes), updates)
        return result

    @op(name, evaluate, Trait.WRITE, Trait.SCATTER)
    def scatter(x: Tensor, updates: Tensor, *indices: Tensor, axes: Axes) -> Tensor:
        require(updates == _points_type(x, indices, axes), "one update for each point")
        return x

    return scatter


def _assign_in_order(x: NDArray, key: tuple[NDArray, ...], updates: NDArray) -> None:
    # Flatten, so that the last write wins: NumPy may walk strided indices in memory order.
    flat_key = tuple(np.array(index).reshape(-1) for index in key)
    x[flat_key] = np.array(updates).reshape(flat_key[0].size, *x.shape[len(key) :])


scatter_set = _scatter("ad.scatter_set", _assign_in_order)  # the last write to a point wins
scatter_add = _scatter("ad.scatter_add", np.add.at)
scatter_max = _scatter("ad.scatter_max", np.maximum.at)
scatter_min = _scatter("ad.scatter_min", np.minimum.at)
