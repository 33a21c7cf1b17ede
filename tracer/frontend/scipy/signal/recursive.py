"""Filters with feedback, forwards in time or both ways."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy import signal

from tracer import ops
from tracer.arrays.conversion import as_array, as_value
from tracer.arrays.traced import fresh
from tracer.base.dtypes import DType
from tracer.frontend.registry import Array, Arrays, Returns, implements
from tracer.frontend.scipy.fft import resized
from tracer.frontend.scipy.operands import reject
from tracer.frontend.scipy.signal.convolution import directly
from tracer.frontend.scipy.stencils import extended
from tracer.ir import Value

_PADDING = {"odd": "odd", "even": "reflect", "constant": "edge", None: "edge"}


def _scan(
    step: Callable[..., tuple[Value, Value]], state: Value, like: Value, *stacks: Value
) -> tuple[Value, Value]:
    """Run `state, item = step(state, *items)`; return the last state and the stack of items."""

    def trip(i: Value, state: Value, results: Value) -> list[Value]:
        state, item = step(state, *(ops.item_of(stack, i) for stack in stacks))
        return [state, ops.with_item(results, i, item)]

    count = stacks[0].shape[0]
    state, results = ops.repeat(
        ops.integer(count), [state, ops.new_stack(like, count)], trip, count
    )
    return state, results


def _recurrence(b: Value, a: Value, x: Value, delays: Value) -> tuple[Value, Value]:
    """The transposed direct form II, where `a[0]` is 1. Time and the delays are on axis 0."""
    batch = x.shape[1:]
    gain = ops.broadcast_to(ops.reshaped(ops.slice_axis(b, 0, 0, 1), ()), batch)
    b, a = (
        ops.spread(ops.slice_axis(c, 0, 1, None), delays.shape, tuple(range(1, delays.ndim)))
        for c in (b, a)
    )

    def step(delays: Value, sample: Value) -> tuple[Value, Value]:
        y = ops.reshaped(ops.slice_axis(delays, 0, 0, 1), batch) + gain * sample
        moved = ops.pad_axis(ops.slice_axis(delays, 0, 1, None), 0, 0, 1)
        return moved + b * ops.broadcast_to(sample, b.shape) - a * ops.broadcast_to(y, a.shape), y

    return _scan(step, delays, gain, x)


def _working_type(*arrays: Array) -> DType:
    return np.result_type(*(x.dtype for x in arrays if x is not None))


def _coefficients(b: Array, a: Array) -> tuple[Array, Array]:
    b, a = (as_array(np.atleast_1d(c)) for c in (b, a))
    if b.ndim != 1 or a.ndim != 1 or not b.size or not a.size:
        raise ValueError("the coefficients must be 1-d and not empty")
    return b, a


def _monic(b: Array, a: Array) -> tuple[Array, Array]:
    reject(a[0] == 0, "the coefficient a[0] must not be zero")
    count = max(len(a), len(b))
    return resized(b / a[0], count), resized(a / a[0], count)


@implements(signal.lfilter, returns=Returns.NEW_ANY_ORDER)
def lfilter(b: Array, a: Array, x: Array, axis: int = -1, zi: Array = None) -> Array:
    (b, a), axis = _coefficients(b, a), normalize_axis_index(axis, x.ndim)
    dtype = _working_type(b, a, x, zi)
    if dtype.kind not in "fc" or not x.size:
        return NotImplemented
    b, a, x = b.astype(dtype), a.astype(dtype), np.moveaxis(x.astype(dtype), axis, 0)
    shape = (max(len(a), len(b)) - 1, *x.shape[1:])
    if zi is not None and (zi.ndim != x.ndim or zi.shape[axis] != shape[0]):
        raise ValueError(
            f"zi must have the axes of x, and {shape[0]} delays along the filtered one"
        )
    delays = np.zeros(shape) if zi is None else np.broadcast_to(np.moveaxis(zi, axis, 0), shape)
    if len(a) == 1:
        spans = [slice(0, len(x) + shape[0]), *(slice(0, n) for n in shape[1:])]
        full = directly(x, (b / a).reshape(-1, *[1] * (x.ndim - 1)), spans)
        if zi is not None:
            full = full + extended(delays, 0, 0, len(x), "constant")
        y, final = full[: len(x)], full[len(x) :]
    else:
        operands = (as_value(each, dtype) for each in (*_monic(b, a), x, delays))
        final, y = map(fresh, _recurrence(*operands))
    y, final = np.moveaxis(y, 0, axis), np.moveaxis(final, 0, axis)
    return y if zi is None else (y, final)


def _steady_delays(b: Array, a: Array) -> Array:
    """The delays once a unit step has settled: each holds the sum of all later terms."""
    gain = b.sum(-1, keepdims=True) / a.sum(-1, keepdims=True)
    return np.cumsum((b - gain * a)[..., :0:-1], -1)[..., ::-1]


@implements(signal.lfilter_zi)
def lfilter_zi(b: Array, a: Array) -> Array:
    b, a = _monic(*_coefficients(b, a))
    reject(a.sum() == 0, "the filter has no steady state", np.linalg.LinAlgError)
    return _steady_delays(b, a)


def sections(sos: Array) -> Array:
    sos = as_array(np.atleast_2d(sos))
    if sos.ndim != 2 or sos.shape[1] != 6:
        raise ValueError("sos must have the shape (n_sections, 6)")
    reject(sos[:, 3] != 1, "sos[:, 3] should be all ones")
    return sos


@implements(signal.sosfilt, returns=Returns.NEW_ANY_ORDER)
def sosfilt(sos: Array, x: Array, axis: int = -1, zi: Array = None) -> Array:
    sos, axis = sections(sos), normalize_axis_index(axis, x.ndim)
    dtype, shape = _working_type(sos, x, zi), (len(sos), *ops.replaced(x.shape, axis, 2))
    if dtype.kind not in "fc" or not x.size:
        return NotImplemented
    if zi is not None and zi.shape != shape:
        raise ValueError(f"zi must have the shape {shape}, not {zi.shape}")
    delays = np.moveaxis(np.zeros(shape) if zi is None else zi, axis + 1, 1)

    def section(x: Value, b: Value, a: Value, delays: Value) -> tuple[Value, Value]:
        final, y = _recurrence(b, a, x, delays)
        return y, final

    operands = np.moveaxis(x, axis, 0), delays[0], sos[:, :3], sos[:, 3:], delays
    results: Arrays = [fresh(x) for x in _scan(section, *(as_value(v, dtype) for v in operands))]
    y, final = np.moveaxis(results[0], 0, axis), np.moveaxis(results[1], 1, axis + 1)
    return y if zi is None else (y, final)


@implements(signal.sosfilt_zi)
def sosfilt_zi(sos: Array) -> Array:
    if sos.ndim != 2 or sos.shape[1] != 6:
        raise ValueError("sos must have the shape (n_sections, 6)")
    b, a = sos[:, :3] / sos[:, 3:4], sos[:, 3:] / sos[:, 3:4]
    reject(a.sum(1) == 0, "the filter has no steady state", np.linalg.LinAlgError)
    gains = np.cumprod(b.sum(1) / a.sum(1))
    return _steady_delays(b, a) * extended(gains[:-1], 0, 1, 0, "constant", 1)[:, None]


def _both_ways(
    run: Callable[[Array], Array], x: Array, axis: int, padtype: str | None, edge: Array, most: int
) -> Array:
    """`run` filters along the last axis, from the steady state for the first sample.

    So repeating that sample changes nothing, which lets a traced `edge` be less than `most`.
    """
    if padtype not in _PADDING:
        raise ValueError("padtype must be 'even', 'odd', 'constant' or None")
    x, edge = np.moveaxis(x, axis, -1), as_array(0 if padtype is None else edge)
    n = x.shape[-1]
    reject(edge >= n, "the input must be longer than padlen")
    most = max(int(edge), 0) if edge.is_known else min(most, n - 1)
    y = as_array(extended(x, -1, most, most, _PADDING[padtype]))
    for _ in range(2):
        if not edge.is_known:
            y = np.take(y, np.maximum(np.arange(n + 2 * most), most - edge), -1)
        y = run(y)[..., ::-1]
    return np.moveaxis(y[..., most : most + n], -1, axis)


@implements(signal.filtfilt, returns=Returns.NEW_ANY_ORDER)
def filtfilt(
    b: Array,
    a: Array,
    x: Array,
    axis: int = -1,
    padtype: str | None = "odd",
    padlen: int | None = None,
    method: str = "pad",
    irlen: int | None = None,
) -> Array:
    if method != "pad":
        return NotImplemented
    steady = lfilter_zi(b, a)
    edge = 3 * (len(steady) + 1) if padlen is None else padlen

    def run(x: Array) -> Array:
        return lfilter(b, a, x, -1, steady * x[..., :1])[0]

    return _both_ways(run, x, axis, padtype, edge, edge)


@implements(signal.sosfiltfilt, returns=Returns.NEW_ANY_ORDER)
def sosfiltfilt(
    sos: Array, x: Array, axis: int = -1, padtype: str | None = "odd", padlen: int | None = None
) -> Array:
    sos = sections(sos)
    steady, most = sosfilt_zi(sos).reshape(len(sos), *[1] * (x.ndim - 1), 2), 6 * len(sos) + 3
    edge = most - 3 * np.min(np.sum(sos[:, 2::3] == 0, 0)) if padlen is None else padlen

    def run(x: Array) -> Array:
        return sosfilt(sos, x, -1, steady * x[..., :1])[0]

    return _both_ways(run, x, axis, padtype, edge, most)
