"""How each op works on a batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from lowering.passes.batching.transform import Operand, batches
from tracer import ops
from tracer.base import dtypes
from tracer.ir import Axes, Op, Region, Trait, Value


def _shifted(axes: Axes) -> Axes:
    return tuple([axis + 1 for axis in axes])


# Most ops need only a batch axis on every operand, and their attributes adjusted for it.
_ADJUSTMENTS: dict[str, Callable[[Any, int], Any]] = {
    "dimension": lambda axis, size: axis + 1,
    "dimensions": lambda axes, size: _shifted(axes),
    **dict.fromkeys(
        ["permutation", "broadcast_dimensions"], lambda axes, size: (0, *_shifted(axes))
    ),
    **dict.fromkeys(["shape", "limit_indices"], lambda sizes, size: (size, *sizes)),
    "start_indices": lambda starts, size: (0, *starts),
    "strides": lambda strides, size: (1, *strides),
}


@batches(Trait.ELEMENTWISE, Trait.REDUCTION, Trait.RELAYOUT)
def _with_leading_axis(op: Op, *inputs: Operand | Region, **attrs: Any) -> Sequence[Value]:
    operands = [x for x in inputs if isinstance(x, Operand)]
    size = operands[0].size
    adjusted = {k: _ADJUSTMENTS[k](x, size) if k in _ADJUSTMENTS else x for k, x in attrs.items()}
    regions = tuple(x for x in inputs if isinstance(x, Region))
    return op.emit(*(x.stacked for x in operands), regions=regions, **adjusted)


for _op in (
    *(ops.reverse, ops.concatenate),
    *(ops.static_slice, ops.argmax, ops.argsort, ops.sort_order, ops.top_k, ops.approx_top_k),
    *(ops.cumsum, ops.fft, ops.barrier),
    *(ops.cholesky, ops.lu, ops.eigh, ops.svd, ops.qr, ops.cofactors, ops.custom_adjoint),
    *(ops.root, ops.no_rule),
    *(ops.eig, ops.tridiagonal_eigh, ops.banded_solve, ops.matrix_power, ops.polar_factor),
    *(ops.sylvester, ops.riccati, ops.schur, ops.complex_schur, ops.hessenberg, ops.qr_pivots),
    ops.is_opposite,
    *(ops.as_determinant, ops.as_log_determinant, ops.as_pseudoinverse),
):
    batches(_op)(functools.partial(_with_leading_axis, _op))


@batches(ops.pad)
def pad(x: Operand, filler: Operand, **widths: Axes) -> Value:
    widths = {name: (0, *sizes) for name, sizes in widths.items()}
    if not filler.is_batched:
        return ops.pad(x.value, filler.value, **widths)
    inside = ops.full(x.stacked.shape, True, dtypes.bool_)
    is_inside, padded = (
        ops.pad(v, ops.constant(0, v.dtype), **widths) for v in (inside, x.stacked)
    )
    fillers = ops.spread(filler.value, padded.shape, tuple(range(1, padded.ndim)))
    return ops.select(is_inside, padded, fillers)


@batches(ops.dot_general)
def dot_general(
    lhs: Operand, rhs: Operand, *, dot_dimension_numbers: ops.DotDimensions, **numerics: Any
) -> Value:
    """An operand that is not batched is not broadcast, so the batch becomes one larger product."""
    dims = dot_dimension_numbers
    if lhs.is_batched and rhs.is_batched:
        contracting, batching = map(_shifted, dims[:2]), ((0, *_shifted(axes)) for axes in dims[2:])
        both = ops.DotDimensions(*contracting, *batching)
        return ops.dot_general(lhs.value, rhs.value, dot_dimension_numbers=both, **numerics)
    shared = len(dims.lhs_batching)
    if lhs.is_batched:
        left = dims._replace(
            lhs_contracting=_shifted(dims.lhs_contracting), lhs_batching=_shifted(dims.lhs_batching)
        )
        return ops.moved_axis(
            ops.dot_general(lhs.value, rhs.value, dot_dimension_numbers=left, **numerics), shared, 0
        )
    numerics = {name: algorithm.swapped() for name, algorithm in numerics.items()}
    swapped = dot_general(rhs, lhs, dot_dimension_numbers=dims.swapped(), **numerics)
    first_left = swapped.ndim - len(dims.lhs_free(lhs.value.ndim))
    order = (*range(shared + 1), *range(first_left, swapped.ndim), *range(shared + 1, first_left))
    return ops.transposed(swapped, order)


def _sparse_product(
    op: Op, lhs: Operand, rhs: Operand, *masks: Operand, dot_dimension_numbers: ops.DotDimensions
) -> Value:
    """As for `dot_general`, but a mask belongs to the left operand, so the sides cannot swap."""
    dims, on_the_left = dot_dimension_numbers, any(x.is_batched for x in (lhs, *masks))
    left, *flags = (x.stacked if on_the_left else x.value for x in (lhs, *masks))
    shifts = (on_the_left, rhs.is_batched) * 2
    axes = [_shifted(group) if shift else group for group, shift in zip(dims, shifts, strict=True)]
    place = len(dims.lhs_batching) if on_the_left else left.ndim - len(dims.lhs_contracting)
    if all(shifts):
        axes[2:], place = [(0, *group) for group in axes[2:]], 0
    product = op(left, rhs.value, *flags, dot_dimension_numbers=ops.DotDimensions(*axes))
    return ops.moved_axis(product, place, 0)


for _op in (ops.masked_dot, ops.strong_dot):
    batches(_op)(functools.partial(_sparse_product, _op))


def _merged(x: Value, axis: int) -> Value:
    """Merge the batch axis of `x` into `axis` of its items, as the slower-varying part."""
    size, *shape = x.shape
    merged = ops.replaced(tuple(shape), axis, size * shape[axis])
    return ops.reshaped(ops.moved_axis(x, 0, axis), merged)


def _unmerged(x: Value, axis: int, size: int, length: int) -> Value:
    split = ops.reshaped(x, (*x.shape[:axis], size, length, *x.shape[axis + 1 :]))
    return ops.moved_axis(split, axis, 0)


@batches(ops.convolution)
def convolution(x: Operand, kernel: Operand, *, geometry: ops.Geometry) -> Value:
    if not kernel.is_batched:
        merged = ops.convolution(_merged(x.value, 0), kernel.value, geometry=geometry)
        return _unmerged(merged, 0, x.size, x.value.shape[1])
    last, outputs, groups = kernel.value.ndim - 2, kernel.value.shape[-1], geometry.groups
    if x.is_batched or groups > 1:  # a grouped convolution, with separate groups for each item
        images = _merged(x.stacked, last)
        geometry = geometry._replace(groups=max(groups * x.size, 1))
    else:
        images = x.value
    merged = ops.convolution(images, _merged(kernel.value, last), geometry=geometry)
    return _unmerged(merged, last, x.size, outputs)


def _solve(op: Op, a: Operand, b: Operand, *factors: Operand, **form: bool) -> Value:
    if any(x.is_batched for x in (a, *factors)):
        return _with_leading_axis(op, a, b, *factors, **form)[0]
    last = a.value.ndim - 1  # one matrix, so the batch is just more right-hand sides
    solution = op(a.value, _merged(b.value, last), *(x.value for x in factors), **form)
    return _unmerged(solution, last, b.size, b.value.shape[-1])


for _op in (ops.solve, ops.triangular_solve):
    batches(_op)(functools.partial(_solve, _op))


def _with_batch_index(indices: Sequence[Operand], axes: Axes) -> tuple[list[Value], Axes]:
    stacks = [index.stacked for index in indices]
    return [ops.positions(stacks[0].shape, 0), *stacks], (0, *_shifted(axes))


@batches(ops.gather)
def gather(x: Operand, *indices: Operand, axes: Axes) -> Value:
    if not x.is_batched:
        return ops.gather(x.value, *(index.stacked for index in indices), axes=axes)
    if any(index.is_batched for index in indices):
        every_index, every_axis = _with_batch_index(indices, axes)
        return ops.gather(x.value, *every_index, axes=every_axis)
    gathered = ops.gather(x.value, *(index.value for index in indices), axes=_shifted(axes))
    return ops.moved_axis(gathered, indices[0].value.ndim, 0)


@batches(Trait.SCATTER)
def scatter(op: Op, x: Operand, updates: Operand, *indices: Operand, axes: Axes) -> Value:
    if any(index.is_batched for index in indices):
        every_index, every_axis = _with_batch_index(indices, axes)
        return op(x.stacked, updates.stacked, *every_index, axes=every_axis)
    moved = ops.moved_axis(updates.stacked, 0, indices[0].value.ndim)
    return op(x.stacked, moved, *(index.value for index in indices), axes=_shifted(axes))


def _windows(x: Value, starts: Sequence[Operand], sizes: Axes) -> ops.Windows:
    """One window for each item, into a shared `x`, or into its own row if `x` has a batch axis."""
    size, corner = starts[0].size, [start.stacked for start in starts]
    if x.ndim > len(sizes):
        sizes, corner = (1, *sizes), [ops.positions((size,), 0), *corner]
    return ops.Windows(x.shape, (size,), sizes, dict(enumerate(corner)))


def _same_corner(starts: Sequence[Operand]) -> list[Value] | None:
    if any(start.is_batched for start in starts):
        return None
    return [ops.integer(0), *(start.value for start in starts)]


@batches(ops.dynamic_slice)
def dynamic_slice(x: Operand, *starts: Operand, slice_sizes: Axes) -> Value:
    if corner := _same_corner(starts):
        return ops.dynamic_slice(x.value, *corner, slice_sizes=(x.size, *slice_sizes))
    source, zero = x.value, Operand(ops.integer(0), False, x.size)
    if not x.is_batched:  # first slice once along the axes whose start all items share
        corner = [zero.value if start.is_batched else start.value for start in starts]
        kept = (
            n if start.is_batched else k
            for start, n, k in zip(starts, source.shape, slice_sizes, strict=True)
        )
        source = ops.dynamic_slice(source, *corner, slice_sizes=tuple(kept))
        starts = tuple(start if start.is_batched else zero for start in starts)
    return ops.reshaped(_windows(source, starts, slice_sizes).read(source), (x.size, *slice_sizes))


@batches(ops.dynamic_update_slice)
def dynamic_update_slice(x: Operand, update: Operand, *starts: Operand) -> Value:
    if corner := _same_corner(starts):
        return ops.dynamic_update_slice(x.stacked, update.stacked, *corner)
    windows = _windows(x.stacked, starts, update.stacked.shape[1:])
    updates = windows.as_updates(ops.reshaped(update.stacked, (x.size, *windows.sizes)))
    return ops.scatter_set(x.stacked, updates, *windows.points(), axes=windows.axes)
