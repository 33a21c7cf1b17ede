"""Derivatives of the general eigenproblem.

With `W` the inverse of `B V`, let `P = W (dA V - dB V diag(w))`. The values move by its diagonal,
and the vectors by `V C`, where `C[i, j] = P[i, j] / (w[j] - w[i])`. A repeated value has a
derivative only if its copies are used alike, or the perturbation does not mix them.
"""

from __future__ import annotations

import math

import numpy as np

from autodiff.engine.adjoints import Adjoints
from autodiff.engine.rules.registry import RULES, Rule, Tangents
from tracer import ops
from tracer.ir import Node, Value
from tracer.ops import flipped, for_each_column, matmul


def _across(vector: Value) -> Value:
    return ops.spread(vector, (*vector.shape, vector.shape[-1]), (vector.ndim - 1,))


def _nan_where(condition: Value, x: Value) -> Value:
    """`x`, with NaN for its nonzero elements where `condition` holds."""
    return ops.strong_multiply(x, ops.select(condition, math.nan, ops.full_like(x, 1)))


class _Spectrum:
    def __init__(self, node: Node) -> None:
        w, self.vectors, self.duals, _, clusters = node.results
        self.is_defective = ops.equal(clusters, ops.DEFECTIVE)
        self.values = ops.select(self.is_defective, 0, w)
        labels = _across(clusters)
        self._is_alike = ops.equal(labels, flipped(labels))
        self._is_pair = self._is_alike & ops.not_equal(ops.offsets(labels.shape), 0)

    def over_gaps(self, x: Value) -> Value:
        across = _across(self.values)
        inverse = 1 / ops.select(self._is_alike, 1, across - flipped(across))
        return ops.strong_multiply(
            x, ops.select(self._is_pair, math.nan, ops.select(self._is_alike, 0, inverse))
        )

    def lacks_a_basis(self) -> Value:
        anywhere = ops.reduce_max(self.is_defective, dimensions=(self.values.ndim - 1,))
        return ops.for_each_matrix(anywhere, self.vectors)

    def couples_copies(self, x: Value, scale: Value) -> Value:
        """For each value, whether `x` is more than rounding between it and a copy of it."""
        rows, columns = x.ndim - 2, x.ndim - 1
        largest = ops.reduce_max(ops.magnitude(scale), dimensions=(rows, columns))
        noise = ops.for_each_matrix(largest * math.sqrt(np.finfo(x.dtype).eps), x)
        coupled = self._is_pair & (ops.magnitude(x) > noise)
        return ops.reduce_max(coupled | flipped(coupled), dimensions=(rows,))


def _forward(node: Node, tangents: Tangents) -> Tangents:
    spectrum = _Spectrum(node)
    v, duals = spectrum.vectors, spectrum.duals
    da, db = (
        None if t is None else matmul(duals, ops.cast(t, v.dtype), v) for t in (*tangents, None)[:2]
    )
    p = ops.zeros_like(v) if da is None else da
    p = p if db is None else p - db * for_each_column(spectrum.values, v)
    has_none = spectrum.couples_copies(p, p) | spectrum.is_defective
    dw = ops.diagonal_of(p) + ops.select(has_none, math.nan, ops.zeros_like(spectrum.values))
    mixing = spectrum.over_gaps(_nan_where(spectrum.lacks_a_basis(), p))
    d_duals = -matmul(mixing if db is None else mixing + db, duals)
    return [dw, matmul(v, mixing), d_duals, None, None]


def _reverse(adjoints: Adjoints, node: Node, seeds: Tangents) -> None:
    spectrum, (dw, dv, d_duals, *_) = _Spectrum(node), seeds
    v, duals = spectrum.vectors, spectrum.duals
    if not v.size:
        return
    p = through_duals = ops.zeros_like(v)
    if dw is not None:
        across = _across(dw)
        has_none = spectrum.couples_copies(across - flipped(across), across)
        p = ops.diagonal_matrix(_nan_where(has_none | spectrum.is_defective, dw), v)
    if d_duals is not None:
        through_duals = -matmul(_nan_where(spectrum.lacks_a_basis(), d_duals), flipped(duals))
        p += spectrum.over_gaps(through_duals)
    if dv is not None:
        p += spectrum.over_gaps(matmul(flipped(v), _nan_where(spectrum.lacks_a_basis(), dv)))
    inner = p, through_duals - p * for_each_column(spectrum.values, v)
    for x, d in zip(node.operands, inner, strict=False):
        if adjoints.wants(x):
            adjoints.add(x, ops.cast(matmul(flipped(duals), d, flipped(v)), x.dtype))


RULES[ops.eig] = Rule(_reverse, _forward)
