"""The derivatives of spherical Bessel functions, which are functions of SciPy's too."""

from __future__ import annotations

from tracer.ir import Op, Value
from tracer.ops import transcendental as host
from tracer.ops.idioms.common import cast
from tracer.ops.pointwise import maximum, select

_SIGNS = {
    host.spherical_jn: (1, -1),
    host.spherical_yn: (1, -1),
    host.spherical_in: (1, 1),
    host.spherical_kn: (-1, -1),
}


def spherical_slope(op: Op, n: Value, z: Value) -> Value:
    order, (lower, upper) = cast(n, z.dtype), _SIGNS[op]
    below = select(n > 0, order * op(maximum(n - 1, 0), z), 0)
    return (lower * below + upper * (order + 1) * op(n + 1, z)) / (2 * order + 1)
