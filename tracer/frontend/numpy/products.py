"""Matrix and tensor products. All of them are contractions over labelled axes."""

from __future__ import annotations

import functools
import itertools
import operator
import string
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import opt_einsum
from numpy.lib.array_utils import normalize_axis_tuple

from tracer import ops
from tracer.arrays.alignment import Mismatch, as_factors, ignoring_padding, require_length
from tracer.arrays.bounded import extents_of, is_bounded, new_array
from tracer.arrays.conversion import as_array, as_value
from tracer.arrays.traced import Traced, array_or_scalar, fresh
from tracer.base import dtypes
from tracer.base.dtypes import DType
from tracer.frontend.numpy.reshaping import writable_diagonal
from tracer.frontend.numpy.ufuncs import broadcast_shape, loop_dtypes
from tracer.frontend.registry import (
    Array,
    Arrays,
    Raw,
    Returns,
    implements,
    implements_exactly,
    implements_view,
)
from tracer.ir import Axes, Shape, Value
from tracer.ops import Labels, Term


def _pair(a: Term, b: Term, needed: Collection[Hashable]) -> Term:
    """Contract two terms. If no label is summed, multiply elementwise, which has strong zeros."""
    a, b = a.summed_to({*needed, *b.labels}), b.summed_to({*needed, *a.labels})
    shared = [label for label in a.labels if label in b.labels]
    if not set(shared) <= set(needed):
        return ops.contracted(a, b, needed)
    labels, sizes = [*shared, *a.without(shared), *b.without(shared)], {**a.sizes, **b.sizes}
    shape = tuple(sizes[label] for label in labels)
    left, right = (
        ops.broadcast_in_dim(x, shape=shape, broadcast_dimensions=tuple(map(labels.index, own)))
        for x, own in (a, b)
    )
    return Term(left * right, labels)


@functools.lru_cache(maxsize=1024)
def _cheapest_order(
    terms: tuple[tuple[Hashable, ...], ...], shapes: tuple[Shape, ...], output: tuple[Hashable, ...]
) -> list[tuple[int, ...]]:
    every_label = dict.fromkeys(label for term in terms for label in term)
    letter = {label: opt_einsum.get_symbol(i) for i, label in enumerate(every_label)}
    *inputs, result = ("".join(map(letter.__getitem__, term)) for term in (*terms, output))
    path, _ = opt_einsum.contract_path(f"{','.join(inputs)}->{result}", *shapes, shapes=True)
    return list(path)


def contract(
    operands: Sequence[Any], labels: Sequence[Labels], output: Labels, dtype: DType
) -> Array:
    """Multiply, and sum over the labels that `output` lacks. Axes of size 1 broadcast.

    The result is an IR value, or a stand-in if an operand is bounded.
    """
    if any(map(is_bounded, operands)):
        with ignoring_padding():
            if padded := as_factors(operands, labels, output):
                return new_array(contract(padded[0], labels, output, dtype), padded[1], None)
    if dtype == dtypes.bool_:
        operands = [as_array(x).astype(bool) for x in operands]
        return contract(operands, labels, output, dtypes.int64) > 0
    sizes: dict[Hashable, int] = {}
    for x, own in zip(operands, labels, strict=True):
        for label, size in zip(own, x.shape, strict=True):
            (sizes[label],) = broadcast_shape([(sizes.get(label, 1),), (size,)])
    terms = []
    for x, own in zip(operands, labels, strict=True):
        full = [label for label, size in zip(own, x.shape, strict=True) if size == sizes[label]]
        terms.append(Term(ops.reshaped(as_value(x, dtype), [sizes[label] for label in full]), full))
    order: Sequence[tuple[int, ...]] = [(0, 1)] * (len(terms) - 1)
    if len(terms) > 2:
        every = tuple(tuple(term.labels) for term in terms)
        order = _cheapest_order(every, tuple(term.value.shape for term in terms), tuple(output))
    for group in order:
        chosen = [terms.pop(i) for i in sorted(group, reverse=True)]
        product = chosen.pop()
        while chosen:
            other = chosen.pop()
            needed = {*output, *(label for term in terms + chosen for label in term.labels)}
            product = _pair(product, other, needed)
        terms.append(product)
    return terms[0].summed_to(output).in_order(output)


def _require_aligned(name: str, a: Traced, a_axis: int, b: Traced, b_axis: int) -> None:
    if is_bounded(a) or is_bounded(b):
        mismatch = Mismatch(ValueError, f"{name}: shapes not aligned: one has length {{}}")
        require_length(extents_of(a)[a_axis], extents_of(b)[b_axis], mismatch)
    elif a.shape[a_axis] != b.shape[b_axis]:
        raise ValueError(
            f"{name}: shapes {a.shape} and {b.shape} not aligned: {a.shape[a_axis]} "
            f"(dim {a_axis % a.ndim}) != {b.shape[b_axis]} (dim {b_axis % b.ndim})"
        )


def _stacked_product(
    ufunc: np.ufunc, a: Traced, left: str, b: Traced, right: str, dtype: Any
) -> Array:
    """A product over the core axis `k`, broadcast over the axes before the core ones."""
    if a.ndim < len(left) or b.ndim < len(right):
        raise ValueError(f"{ufunc.__name__}: an operand does not have enough dimensions")
    _require_aligned(
        ufunc.__name__, a, left.index("k") - len(left), b, right.index("k") - len(right)
    )
    stacks = [range(len(left) - a.ndim, 0), range(len(right) - b.ndim, 0)]
    output = [*max(stacks, key=len), *(left + right).replace("k", "")]
    dtype = loop_dtypes(ufunc, (a, b), dtype)[-1]
    return contract((a, b), ([*stacks[0], *left], [*stacks[1], *right]), output, dtype)


@implements(np.matmul, np.linalg.matmul)
def matmul(a: Array, b: Array, *, dtype: Any = None) -> Array:
    left, right = "ik" if a.ndim > 1 else "k", "kj" if b.ndim > 1 else "k"
    return _stacked_product(np.matmul, a, left, b, right, dtype)


@implements(np.matvec)
def matvec(a: Array, b: Array, *, dtype: Any = None) -> Array:
    return _stacked_product(np.matvec, a, "ik", b, "k", dtype)


@implements(np.vecmat)
def vecmat(a: Array, b: Array, *, dtype: Any = None) -> Array:
    return _stacked_product(np.vecmat, a.conj(), "k", b, "kj", dtype)


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(a: Array, b: Array, *, axis: int = -1, dtype: Any = None) -> Array:
    a, b = (np.moveaxis(x, axis, -1) for x in (a.conj(), b))
    return _stacked_product(np.vecdot, a, "k", b, "k", dtype)


def _tensor_product(name: str, a: Traced, a_axes: Axes, b: Traced, b_axes: Axes) -> Array:
    if len(a_axes) != len(b_axes):
        raise ValueError("shape-mismatch for sum")
    right = list(range(a.ndim, a.ndim + b.ndim))
    for a_axis, b_axis in zip(a_axes, b_axes, strict=True):
        _require_aligned(name, a, a_axis, b, b_axis)
        right[b_axis] = a_axis
    output = [label for label in (*range(a.ndim), *right) if label not in a_axes]
    return contract((a, b), (range(a.ndim), right), output, np.result_type(a.dtype, b.dtype))


@implements_exactly(np.tensordot, np.linalg.tensordot)
def tensordot(a: Array, b: Array, axes: Any = 2) -> Array:
    if not np.iterable(axes):
        axes = range(-operator.index(axes), 0), range(axes)
    a_axes, b_axes = (
        normalize_axis_tuple(own, x.ndim) for own, x in zip(axes, (a, b), strict=True)
    )
    result = _tensor_product("tensordot", a, a_axes, b, b_axes)
    return fresh(result) if isinstance(result, Value) else result[...]


@implements(np.dot)
def dot(a: Array, b: Array) -> Any:
    if not (a.ndim and b.ndim):
        return a * b
    return _tensor_product("dot", a, (a.ndim - 1,), b, (max(b.ndim - 2, 0),))


@implements(np.inner)
def inner(a: Array, b: Array) -> Any:
    if not (a.ndim and b.ndim):
        return a * b
    return _tensor_product("inner", a, (a.ndim - 1,), b, (b.ndim - 1,))


@implements(np.vdot)
def vdot(a: Array, b: Array) -> Any:
    return dot(a.reshape(-1).conj(), b.reshape(-1))


@implements(np.outer, np.linalg.outer)
def outer(a: Array, b: Array) -> Array:
    return a.reshape(-1, 1) * b.reshape(1, -1)


@functools.lru_cache(maxsize=1024)
def _parse_subscripts(*arguments: Any) -> tuple[list[str], str]:
    """The labels of the inputs and the output. `arguments` has an `_Outline` for each array."""
    outlines: list[Any] = [
        np.zeros((1,) * x.ndim) if isinstance(x, _Outline) else x for x in arguments
    ]
    np.einsum(*outlines)  # for NumPy's own errors
    if not isinstance(outlines[0], str):  # an implicit output is sorted by the numeric labels
        outlines = [_spelled(outlines), *(x for x in outlines if isinstance(x, np.ndarray))]
    inputs, output, _ = opt_einsum.parser.parse_einsum_input(outlines)
    return inputs.split(","), output


class _Outline(NamedTuple):
    ndim: int


def _spelled(interleaved: list[Any]) -> str:
    def spell(sublist: Any) -> str:
        return "".join("..." if n is ... else string.ascii_letters.swapcase()[n] for n in sublist)

    output = f"->{spell(interleaved[-1])}" if len(interleaved) % 2 else ""
    return ",".join(map(spell, interleaved[1::2])) + output


def _without_repeats(a: Array, labels: str) -> tuple[Array, str]:
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        axes = labels.index(repeated), labels.rindex(repeated)
        if a.shape[axes[0]] != a.shape[axes[1]]:
            raise ValueError(f"dimensions for collapsing index '{repeated}' don't match")
        a = writable_diagonal(np.moveaxis(a, axes, (-2, -1)))
        labels = "".join(label for i, label in enumerate(labels) if i not in axes) + repeated
    return a, labels


@implements_view(np.einsum)
def einsum(
    *arguments: Raw,
    optimize: Any = False,
    dtype: Any = None,
    casting: Any = "safe",
    order: Any = "K",
) -> Array:
    """`optimize` is ignored: it only picks the order of contraction, here always the cheapest."""
    count = len(arguments)
    places = range(1, count) if isinstance(arguments[0], str) else range(0, count - 1, 2)
    given = [as_array(arguments[i]) for i in places]
    key = [
        _Outline(np.ndim(x)) if i in places else x if isinstance(x, str) else tuple(x)
        for i, x in enumerate(arguments)
    ]
    subscripts, output = _parse_subscripts(*key)
    operands, inputs = zip(*map(_without_repeats, given, subscripts), strict=True)
    if len(operands) == 1 and len(output) == len(inputs[0]) and dtype is None:
        return operands[0].transpose([inputs[0].index(label) for label in output])
    common = np.result_type(*(x.dtype for x in operands))
    if dtype is not None and not np.can_cast(common, dtype, casting):
        raise TypeError(f"einsum cannot cast {common} to {dtype} by the rule '{casting}'")
    result = contract(operands, inputs, output, common if dtype is None else np.dtype(dtype))
    if not isinstance(result, Value):
        return result
    axes = tuple(range(result.ndim))
    return array_or_scalar(result, {"C": axes, "F": axes[::-1]}.get(order))


@implements_exactly(np.einsum_path)
def einsum_path(*operands: Raw, optimize: Any = "greedy") -> Any:
    outlines = (np.empty(x.shape, x.dtype) if isinstance(x, Traced) else x for x in operands)
    return np.einsum_path(*outlines, optimize=optimize)


@implements(np.trace)
def trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    return np.diagonal(a, offset, axis1, axis2).sum(-1, dtype)


@implements(np.linalg.trace)
def matrix_trace(x: Array, *, offset: int = 0, dtype: Any = None) -> Array:
    return trace(x, offset, -2, -1, dtype)


@implements(np.kron)
def kron(a: Array, b: Array) -> Array:
    ndim = max(a.ndim, b.ndim)
    outer_shape, inner_shape = ((1,) * (ndim - x.ndim) + x.shape for x in (a, b))
    blocks = a.reshape([n for size in outer_shape for n in (size, 1)])
    product = blocks * b.reshape([n for size in inner_shape for n in (1, size)])
    return product.reshape([m * n for m, n in zip(outer_shape, inner_shape, strict=True)])


@implements(np.cross, returns=Returns.NEW_ANY_ORDER)
def cross(
    a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = np.moveaxis(a, axisa, 0), np.moveaxis(b, axisb, 0)
    np.cross(np.zeros(len(a)), np.zeros(len(b)))  # raises if this NumPy refuses 2-d vectors
    (ax, ay, az), (bx, by, bz) = ([*v, 0][:3] for v in (a, b))
    if len(a) == len(b) == 2:
        return ax * by - ay * bx
    return np.stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], axisc)


@implements(np.linalg.cross, returns=Returns.NEW_ANY_ORDER)
def cross_in_space(x1: Array, x2: Array, *, axis: int = -1) -> Array:
    if x1.shape[axis] != 3 or x2.shape[axis] != 3:
        raise ValueError("Both input arrays must be (arrays of) 3-dimensional vectors")
    return cross(x1, x2, axis=axis)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Arrays) -> Array:
    if len(arrays) < 2:
        raise ValueError("Expecting at least two arrays.")
    if any(a.ndim != 2 for a in arrays[1:-1]):
        raise np.linalg.LinAlgError("The arrays between the first and the last must be matrices")
    for a, b in itertools.pairwise(arrays):
        _require_aligned("multi_dot", a, -1, b, 0)
    labels = [[i, i + 1] for i in range(len(arrays))]
    labels[0], labels[-1] = labels[0][-arrays[0].ndim :], labels[-1][: arrays[-1].ndim]
    output = labels[0][:-1] + labels[-1][1:]
    return contract(arrays, labels, output, np.result_type(*(a.dtype for a in arrays)))
