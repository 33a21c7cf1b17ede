"""Conversions, bitcasts and draws, also in the narrow types that are held in wider ones."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from lowering.reading.foreign import foreign
from lowering.reading.reader import PassThrough, Use, reads
from lowering.writing.spelling.registry import Verbatim
from lowering.xla.attributes import NARROW
from tracer import ops
from tracer.base import dtypes
from tracer.base.dtypes import DType
from tracer.base.errors import ModuleError
from tracer.ir import Node, Tensor, Value

_LONGEST_SEARCH = 256


def converted(x: Value, dtype: DType) -> Value:
    """Convert as StableHLO does: unlike NumPy, it drops the imaginary part even for a boolean."""
    return ops.cast(ops.real_part(x) if dtype == dtypes.bool_ else x, dtype)


def _integer_limits(use: Use, narrow: str) -> ml_dtypes.iinfo:
    if NARROW[narrow].wide.kind == "f":
        cause = f"`{use.operation.name}` needs the bits of `{narrow}`, which is read only as data."
        raise ModuleError.at_line(cause, "Use a wider type.", use.operation.source)
    return ml_dtypes.iinfo(NARROW[narrow].own)  # type: ignore[no-untyped-call]


def _wrapped(x: Value, limits: ml_dtypes.iinfo) -> Value:
    """The integer that its lowest bits stand for."""
    sign: int = -int(limits.min)
    return ((x & ((1 << limits.bits) - 1)) ^ sign) - sign


@reads("stablehlo.convert")
def convert(use: Use, x: Value, *, narrow_to: str = "") -> Value:
    y = converted(x, use.type.dtype)
    if not narrow_to:
        return y
    limits = _integer_limits(use, narrow_to)
    if dtypes.is_inexact(x.dtype):
        return ops.minimum(ops.maximum(y, int(limits.min)), int(limits.max))
    return _wrapped(y, limits)


@reads("stablehlo.rng")
def rng(use: Use, low: Value, high: Value, shape: Value) -> Value:
    """XLA aborts on a type of less than 16 bits, or an integer type of less than 32."""
    dtype = use.type.dtype
    if dtype.itemsize >= (2 if use.type.kind == "f" else 4):
        raise PassThrough
    wide = Tensor(use.type.shape, dtypes.float32 if use.type.kind == "f" else dtypes.int32)
    (numbers,) = foreign(use.operation.name, True).emit(
        *(ops.cast(x, wide.dtype) for x in (low, high)),
        shape,
        types=(wide,),
        rng_distribution=Verbatim(use.operation.verbatim["rng_distribution"]),
    )
    return ops.cast(numbers, dtype)


@reads("stablehlo.bitcast_convert")
def bitcast(use: Use, x: Value, *, narrow_from: str = "", narrow_to: str = "") -> Value:
    dtype = use.type.dtype
    if (x.dtype, narrow_from) == (dtype, narrow_to):
        return x
    source, target = _width(use, x.dtype, narrow_from), _width(use, dtype, narrow_to)
    if x.kind == use.type.kind == "c":
        result = _between_complex_types(use, x)
    elif source == target >= 8:
        result = ops.bitcast(x, dtype=dtype)
    else:
        result = _from_bits(_regrouped(_bits_of(x, source), source, target), dtype)
    if narrow_to:
        return _wrapped(result, _integer_limits(use, narrow_to))
    if dtypes.is_inexact(dtype) and (sources := _float_sources(x)):
        return ops.no_rule(result, *sources, what="a float that is made of the bits of another")
    return result


def _width(use: Use, dtype: DType, narrow: str) -> int:
    if narrow:
        return int(_integer_limits(use, narrow).bits)
    return 1 if dtype == dtypes.bool_ else 8 * dtype.itemsize


def _unsigned(width: int) -> DType:
    return np.dtype(f"u{max(width // 8, 1)}")


def _bits_of(x: Value, width: int) -> Value:
    if x.kind == "b":
        return ops.cast(x, _unsigned(width))
    bits = ops.bitcast(x, dtype=_unsigned(width))
    return bits & (2**width - 1) if width < 8 else bits


def _from_bits(bits: Value, dtype: DType) -> Value:
    return ops.not_equal(bits & 1, 0) if dtype == dtypes.bool_ else ops.bitcast(bits, dtype=dtype)


def _regrouped(bits: Value, source: int, target: int) -> Value:
    """From one width to another. The last axis holds the narrow parts, least significant first."""
    if source == target:
        return bits
    wide, step = _unsigned(max(source, target)), min(source, target)
    shape = bits.shape if source < target else (*bits.shape, source // target)
    last = len(shape) - 1
    shifts = ops.iota(shape=shape, dtype=wide, iota_dimension=last) * step
    if source < target:
        return ops.reduce_sum(ops.shift_left(ops.cast(bits, wide), shifts), dimensions=(last,))
    return ops.cast(
        ops.shift_right_logical(ops.spread(bits, shape, (last,)), shifts), _unsigned(target)
    )


def _between_complex_types(use: Use, z: Value) -> Value:
    """A wide number holds one narrow number in its real part, and the next in the other."""
    part, last = dtypes.real_part(use.type.dtype), len(use.type.shape)
    source, target = 4 * z.dtype.itemsize, 8 * part.itemsize
    halves = [ops.reshaped(half(z), (*z.shape, 1)) for half in (ops.real, ops.imag)]
    pairs = _bits_of(ops.concatenate(*halves, dimension=z.ndim), source)
    parts = _from_bits(_regrouped(pairs, source, target), part)
    real, imaginary = (
        ops.reshaped(ops.slice_axis(parts, last, i, i + 1), use.type.shape) for i in range(2)
    )
    return ops.make_complex(real, imaginary)


def _is_a_test(node: Node) -> bool:
    """A comparison has no derivative to lose, unless it only makes a boolean of one bit."""
    match node:
        case Node(ops.compare, [Value(producer=Node(ops.bit_and, [_, mask])), _]):
            return bool(ops.uniform_element(mask) != 1)
    return node.op is ops.compare


def _float_sources(bits: Value) -> list[Value]:
    """The floats that `bits` were bitcast from, whose derivatives would be lost silently."""
    seen: set[Value] = set()
    pending, found = [bits], []
    while pending and len(seen) < _LONGEST_SEARCH:
        if (x := pending.pop()) in seen:
            continue
        seen.add(x)
        if dtypes.is_inexact(x.dtype):
            found.append(x)
        elif (node := x.producer) and not _is_a_test(node):
            pending += (y for y in node.operands if y.kind in dtypes.BITS or node.op is ops.bitcast)
    return found
