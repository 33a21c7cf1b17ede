"""Designing filters for traced frequencies. Their analog prototypes are constants."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import signal

from tracer.arrays.conversion import as_array
from tracer.frontend.registry import Array, Function, Operand, Returns, implements
from tracer.frontend.scipy.operands import reject

_BANDS = {
    **dict.fromkeys(["l", "low", "lp", "lowpass"], (1, False)),
    **dict.fromkeys(["h", "high", "hp", "highpass"], (1, True)),
    **dict.fromkeys(["band", "pass", "bp", "bandpass"], (2, False)),
    **dict.fromkeys(["bs", "bands", "stop", "bandstop"], (2, True)),
}
"""How many edges each has, and whether it stops what the prototype passes."""


class _Roots(NamedTuple):
    zeros: Array
    poles: Array
    gain: Array

    @property
    def excess(self) -> int:
        """The number of zeros at infinity."""
        return len(self.poles) - len(self.zeros)

    def mapped(self, move: Function, infinity: list[Any], factor: Array) -> _Roots:
        zeros = np.concatenate([move(self.zeros), infinity * self.excess])
        return _Roots(zeros, move(self.poles), self.gain * factor)

    def at(self, s: float) -> Array:
        return (np.prod(s - self.zeros) / np.prod(s - self.poles)).real


def _for_band(prototype: _Roots, edges: Array, is_stop: bool) -> _Roots:
    roots = prototype.mapped(lambda s: 1 / s, [0], prototype.at(0)) if is_stop else prototype
    width = edges[0] if len(edges) == 1 else edges[1] - edges[0]
    roots = roots.mapped(lambda s: s * width, [], width**roots.excess)
    if len(edges) == 1:
        return roots

    def split(s: Array) -> Array:
        half = s.astype(complex) / 2
        gap = np.sqrt(half * half - edges[0] * edges[1])
        return np.concatenate([half + gap, half - gap])

    return roots.mapped(split, [0], 1)


def _expanded(roots: Array) -> Array:
    """The monic polynomial with these roots, which come in conjugate pairs."""
    coefficients = np.ones(1)
    for root in roots:
        coefficients = np.pad(coefficients, (0, 1)) - root * np.pad(coefficients, (1, 0))
    return coefficients.real


class _Pool:
    """Roots that are taken two at a time: a conjugate pair, or two real ones."""

    def __init__(self, roots: Array) -> None:
        self.roots = as_array(np.pad(roots.astype(complex), (0, len(roots) % 2)))
        self._is_real = abs(self.roots.imag) <= 100 * np.finfo(float).eps * abs(self.roots)
        self._is_left = self._is_real | (self.roots.imag > 0)

    def take(self, cost: Array) -> tuple[Array, Array]:
        """The cheapest root, and the quadratic that it has with its partner."""
        index = np.arange(len(self.roots))
        is_first = index == np.argmin(np.where(self._is_left, cost, np.inf))
        is_real, others = np.any(is_first & self._is_real), self._is_left & ~is_first
        is_second = index == np.argmin(np.where(others & self._is_real, cost, np.inf))
        self._is_left = others & ~(is_second & is_real)
        first, second = (np.sum(np.where(each, self.roots, 0)) for each in (is_first, is_second))
        second = np.where(is_real, second, first.conj())
        return first, np.stack([1.0, -(first + second).real, (first * second).real])


def _in_sections(roots: _Roots) -> Array:
    """The poles nearest to the unit circle go last, each pair with the zeros nearest to it."""
    zeros, poles, rows = _Pool(roots.zeros), _Pool(roots.poles), []
    for _ in range(len(poles.roots) // 2):
        pole, denominator = poles.take(abs(1 - abs(poles.roots)))
        rows.append([zeros.take(abs(zeros.roots - pole))[1], denominator])
    rows[-1][0] = rows[-1][0] * roots.gain
    return np.stack([np.concatenate(row) for row in reversed(rows)])


@implements(signal.iirfilter, returns=Returns.NEW_ANY_ORDER)
def iirfilter(
    N: int,
    Wn: Array,
    rp: float | None = None,
    rs: float | None = None,
    btype: str = "band",
    analog: bool = False,
    ftype: str = "butter",
    output: str = "ba",
    fs: Operand = None,
) -> Any:
    output, edges = output.lower(), Wn.astype(float).reshape(-1)
    if not N or (analog and output == "sos"):
        return NotImplemented
    count, is_stop = _BANDS.get(btype.lower(), (None, False))
    if len(edges) != count or output not in ("ba", "zpk", "sos") or (analog and fs is not None):
        raise ValueError("invalid band type, number of frequencies, output form or use of fs")
    edges = edges if fs is None else edges / (fs / 2)
    reject(edges <= 0, "the critical frequencies must be positive")
    reject(~(np.diff(edges) > 0), "Wn[0] must be less than Wn[1]")
    prototype = _Roots(*signal.iirfilter(N, 1, rp, rs, "low", True, ftype, "zpk"))
    if analog:
        roots = _for_band(prototype, edges, is_stop)
    else:
        reject(edges >= 1, "the critical frequencies must be below half of the sampling rate")
        roots = _for_band(prototype, np.tan(np.pi / 2 * edges), is_stop)
        roots = roots.mapped(lambda s: (1 + s) / (1 - s), [-1], roots.at(1))
    if output == "ba":
        return roots.gain * _expanded(roots.zeros), _expanded(roots.poles)
    return tuple(roots) if output == "zpk" else _in_sections(roots)


@implements(signal.butter, returns=Returns.NEW_ANY_ORDER)
def butter(
    N: int,
    Wn: Array,
    btype: str = "low",
    analog: bool = False,
    output: str = "ba",
    fs: Operand = None,
) -> Any:
    return iirfilter(N, Wn, None, None, btype, analog, "butter", output, fs)
