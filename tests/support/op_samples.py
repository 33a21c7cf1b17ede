"""Operands and attributes for every op in the registry."""

import functools
import inspect
from typing import Any, NamedTuple

import numpy as np

from tests.support.references import wave
from tracer import ops
from tracer.base import dtypes
from tracer.ir import REGISTRY, Builder, InvalidIR, Op, Tensor, Trait, build_region


class Sample(NamedTuple):
    op: Op
    arrays: tuple
    attrs: dict
    around: Any = None
    """Builds the op's use from the parameters, where its operands must satisfy something."""

    def region(self):
        def body(*operands):
            if self.around:
                return self.around(*operands)
            return self.op.emit(*operands, **self.attrs)

        return Builder().build([Tensor(a.shape, a.dtype) for a in self.arrays], body)

    def __str__(self):
        return f"{self.op.name}-{self.arrays[0].dtype if self.arrays else ''}"


SAMPLES = []


def sample(op, *arrays, around=None, **attrs):
    SAMPLES.append(Sample(op, tuple(map(np.asarray, arrays)), attrs, around))


def elementwise_samples(op):
    """One for each kind of dtype and number of operands that the op accepts."""
    if op is ops.polygamma:
        return sample(op, 1.6 + wave(3), around=lambda x: [op(2, x)])
    if op is ops.zeta:
        return sample(op, 1.6 + wave(3), around=lambda q: [op(2.5, q)])
    if op in (ops.bessel_i0e, ops.bessel_i1e):
        sample(op, 30 * wave(9))
    offset = {ops.acosh: 1.6, ops.ndtri_exp: -0.8}.get(op, 0.5)
    kinds = [
        [offset + 0.4 * wave(2, 3, phase=i) for i in (0, 1)],
        [0.3 + wave(2, 3, phase=i, dtype=complex) for i in (0, 1)],
        [np.array([7, -5, 0]), np.array([2, 3, 1])],
    ]
    count = getattr(op.evaluate, "nin", None) or len(inspect.signature(op.evaluate).parameters)
    for operands in kinds:
        try:
            op.type_rule(*[Tensor((), operands[0].dtype)] * count)
        except InvalidIR:
            continue
        sample(op, *operands[:count])
    return None


def sine_by_hand(x):
    back = build_region([x.type] * 2, lambda d, y: [d * ops.cos(x)])
    return ops.custom_adjoint.emit(ops.stop_gradient(ops.sin(x)), x, regions=(back,), count=1)


def cube_root(x):
    z = ops.cbrt(x)

    def solve(v, is_transposed):
        return v / (z * z * 3)

    return [ops.as_root(z, lambda z: z * z * z - x, solve)]


def relaxation(bound, schedule, count, u, k):
    def step(i, u):
        new = ops.sin(ops.dynamic_slice(u * k, i, slice_sizes=(1,)))
        return [i < 3, ops.dynamic_update_slice(ops.tanh(u), new, i + 1)]

    body = build_region([count.type, u.type], step)
    return ops.loop.emit(count, u, regions=(body,), bound=bound, schedule=schedule)


def three_ways(index, a, b):
    bodies = (
        lambda: [ops.exp(a * b), a],
        lambda: [ops.sin(a) * a, b * b],
        lambda: [b, ops.log(a - 9)],
    )
    return ops.case.emit(index, regions=tuple(build_region([], body) for body in bodies))


M, T, Z = wave(3, 4), wave(2, 3, 4), wave(3, 4, dtype=complex)
SQUARE, COMPLEX_SQUARE = wave(2, 3, 3) + 2 * np.eye(3), wave(3, 3, dtype=complex) + 2 * np.eye(3)
POINTS = np.array([[2, 0], [2, 1]]), np.array([[1, 3], [1, 0]])

sample(ops.compare, M, wave(3, 4, phase=1), comparison_direction="LE")
sample(ops.select, M > 0, M, wave(3, 4, phase=1))
sample(ops.convert, 9 * M, dtype=dtypes.int32)
sample(ops.convert, M, dtype=dtypes.float64)
sample(
    ops.reduce_precision, np.float32([1.3, -7e4, 3e-6, np.nan]), exponent_bits=5, mantissa_bits=3
)
sample(ops.bitcast, M, dtype=dtypes.int64)
for _op in REGISTRY.values():
    if (
        _op.has(Trait.ELEMENTWISE)
        and not _op.has(Trait.HOST)
        and all(_op is not s.op for s in SAMPLES)
    ):
        elementwise_samples(_op)

sample(ops.broadcast_in_dim, wave(3, 1, 2), shape=(2, 4, 3, 2), broadcast_dimensions=(2, 1, 0))
sample(ops.reshape, T, shape=(4, 6))
sample(ops.transpose, T, permutation=(1, 2, 0))
sample(ops.reverse, T, dimensions=(0, 2))
sample(ops.concatenate, M, wave(3, 0), wave(3, 2), dimension=1)
sample(ops.static_slice, M, start_indices=(1, 0), limit_indices=(3, 4), strides=(1, 3))
sample(ops.pad, M, 0.5, edge_padding_low=(1, 0), edge_padding_high=(0, 2), interior_padding=(0, 1))
sample(ops.empty, shape=(2, 3), dtype=dtypes.float64)
sample(ops.iota, shape=(2, 3), dtype=dtypes.int64, iota_dimension=1)
sample(ops.dynamic_slice, M, 2, 1, slice_sizes=(2, 2))
sample(ops.dynamic_update_slice, M, wave(2, 1), 1, 7)
sample(ops.gather, T, *POINTS, axes=(1, 2))
sample(ops.gather, T, POINTS[0], axes=(1,))
for _op in (op for op in REGISTRY.values() if op.has(Trait.SCATTER)):
    sample(_op, T, wave(2, 2, 2, phase=3), *POINTS, axes=(1, 2))
for _op in ops.IDENTITIES:
    sample(_op, T, dimensions=(0, 2))
sample(ops.reduce_prod, Z, dimensions=(1,))
sample(ops.argmax, T, dimension=1)
sample(ops.argsort, np.round(M), wave(3, 4, phase=1), dimension=1)
sample(ops.approx_top_k, np.round(2 * M), k=3, recall_target=0.9, is_fallback=True)
sample(ops.top_k, np.round(2 * M), k=3)
sample(
    ops.sort_order,
    np.round(M),
    dimension=0,
    comparator=Builder().build([Tensor((), M.dtype)] * 2, lambda a, b: [a > b]),
)
sample(ops.cumsum, T, dimension=1, reverse=True)
sample(
    ops.dot_general,
    T,
    wave(4, 5, 2),
    dot_dimension_numbers=ops.DotDimensions((2,), (0,), (0,), (2,)),
)
sample(ops.dot_general, Z, Z.T, dot_dimension_numbers=ops.DotDimensions((0,), (1,)))
sample(ops.strong_dot, M, wave(5, 4), dot_dimension_numbers=ops.DotDimensions((1,), (1,)))
sample(
    ops.masked_dot,
    T,
    wave(4, 5, 2),
    T > 0,
    dot_dimension_numbers=ops.DotDimensions((2,), (0,), (0,), (2,)),
)
sample(ops.fft, Z, fft_type="FFT", fft_length=(3, 4))
sample(ops.fft, Z, fft_type="IFFT", fft_length=(4,))
sample(ops.fft, M, fft_type="RFFT", fft_length=(4,))
sample(ops.fft, Z, fft_type="IRFFT", fft_length=(7,))
sample(
    ops.convolution,
    wave(2, 5, 4),
    wave(2, 2, 6),
    geometry=ops.Geometry((2,), ((2, -1),), (2,), (3,), 2),
)
sample(ops.no_rule, M, POINTS[0], what="this")
sample(ops.root, M + 2, around=cube_root)
sample(ops.barrier, M, POINTS[0], Z)
sample(ops.custom_adjoint, M, around=sine_by_hand)
for _schedule in (None, ops.Periodic(2), ops.Binomial(2)):
    sample(
        ops.loop, 5, wave(4), wave(4, phase=1), around=functools.partial(relaxation, 5, _schedule)
    )
sample(ops.loop, 9, wave(4), wave(4, phase=1), around=functools.partial(relaxation, None, None))
sample(ops.case, np.int32(1), wave(4), wave(4, phase=1), around=three_ways)
sample(ops.check, False, 3, failure=ops.Failure(ValueError, "{}", ("here", 1)))


def magnitudes(parts):
    """Vectors are defined up to a phase."""
    return [ops.real_part(x * ops.conjugate(x)) for x in parts]


def solved(a, b):
    return [ops.solve(a, b, *ops.factored(a)[:2], transposed=True)]


def log_determinant(a):
    return [ops.as_log_determinant(a, ops.log(ops.stop_gradient(ops.determinant(a))))]


def pseudoinverse(a):
    fixed = ops.stop_gradient(a)
    gram = ops.matmul(fixed, ops.dagger(fixed))
    return [ops.as_pseudoinverse(a, ops.matmul(ops.dagger(fixed), ops.inverse(gram)))]


for _a in (SQUARE, COMPLEX_SQUARE):
    _b, _wide = _a[..., :2] + 0.5, _a[..., :2, :]
    sample(ops.cholesky, _a, around=lambda a: [ops.cholesky(ops.matmul(a, ops.dagger(a)))])
    sample(ops.triangular_solve, _a, _b, lower=True, transposed=False, unit=False)
    sample(ops.triangular_solve, _a, _b, lower=False, transposed=True, unit=True)
    sample(ops.solve, _a, _b, around=solved)
    for _any in (_a, _b, _wide):
        sample(ops.lu, _any[..., ::-1, :])
    sample(ops.cofactors, _a)
    sample(ops.as_determinant, _a, around=lambda a: [ops.determinant(a)])
    sample(ops.as_log_determinant, _a, around=log_determinant)
    sample(ops.as_pseudoinverse, _wide, around=pseudoinverse)
    sample(ops.qr, _b, full=False)
    sample(ops.svd, _wide, around=lambda a: magnitudes(ops.svd.emit(a, full=False)))
    sample(ops.eigh, _a, around=lambda a: magnitudes(ops.eigh.emit(a + ops.dagger(a), lower=True)))
