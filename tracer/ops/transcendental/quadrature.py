"""Derivatives of special functions in their parameters, in NumPy.

Each function here is the integral of some `exp(L)` with one peak. A derivative of any order is then
the function itself times the mean of a polynomial in the derivatives of `L`. Taking that mean costs
the same for all arguments, where series and continued fractions slow down as the parameters grow.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy import special

from tracer.base.dtypes import NDArray

Orders: TypeAlias = tuple[int, ...]
"""How often to differentiate in each parameter."""
Curve: TypeAlias = Callable[[NDArray], NDArray]

# The tanh-sinh rule on (0, 1). Its nodes crowd at the ends, where the integrands change scale.
_STEPS = np.arange(-64, 65)[:, None] / 20
_NODES = 1 / (1 + np.exp(-np.pi * np.sinh(_STEPS)))
_WEIGHTS = np.cosh(_STEPS) * _NODES * _NODES[::-1]
_NEGLIGIBLE = -46
_BLOCK = 512


def over_exponential(orders: Orders, of_exponent: Callable[[Orders], Any]) -> Any:
    """A partial derivative of `exp(L)` over `exp(L)`, from those of `L`, for arrays or values."""
    of_exponent = functools.cache(of_exponent)

    @functools.cache
    def bell(orders: Orders) -> Any:
        first = next(i for i, count in enumerate(orders) if count)
        rest = [count - (i == first) for i, count in enumerate(orders)]
        total = of_exponent(orders)
        for part in itertools.product(*(range(count + 1) for count in rest)):
            if any(part):  # Leibniz's rule on L' exp(L)
                others = tuple(n - k for n, k in zip(orders, part, strict=True))
                total = total + math.prod(map(math.comb, rest, part)) * of_exponent(others) * bell(
                    part
                )
        return total

    return bell(orders)


def _in_blocks(function: Callable[..., NDArray]) -> Callable[..., NDArray]:
    """Give `function` short vectors, since it makes a row for each node."""

    def blocked(*arrays: NDArray, orders: Orders) -> NDArray:
        vectors, result = [x.reshape(-1) for x in arrays], np.empty(arrays[0].size)
        for start in range(0, result.size, _BLOCK):
            block = slice(start, start + _BLOCK)
            result[block] = function(*(x[block] for x in vectors), orders=orders)
        return result.reshape(arrays[0].shape)

    return blocked


def _rule(log_weight: Curve, side: Any, corner: Any = None) -> tuple[NDArray, NDArray]:
    """Nodes and weights from 0, where `log_weight` is 0, to where it is negligible on that side.

    If it bends sharply at the distance `corner`, two rules meet there.
    """
    exponent = np.zeros_like(side, float)
    for step in 2.0 ** np.arange(9, -7, -1):  # bisection
        exponent += np.where(log_weight(side * np.exp2(exponent)) > _NEGLIGIBLE, step, -step)
    reach = np.exp2(exponent + step)
    ends = [0, reach] if corner is None else [0, np.clip(corner, 0, reach), reach]
    nodes = side * np.concatenate([a + (b - a) * _NODES for a, b in itertools.pairwise(ends)])
    weights = np.concatenate([(b - a) * _WEIGHTS for a, b in itertools.pairwise(ends)])
    return nodes, weights * np.exp(log_weight(nodes))


def _rule_around_peak(log_weight: Curve, like: NDArray) -> tuple[NDArray, NDArray]:
    """Past the peak's own width, a long tail may follow."""
    sides = (_rule(log_weight, np.full_like(like, side), corner=3) for side in (-1, 1))
    nodes, weights = zip(*sides, strict=True)
    return np.concatenate(nodes), np.concatenate(weights)


def _times_mean(integral: NDArray, values: NDArray, weights: NDArray) -> NDArray:
    return np.where(integral == 0, 0, integral * (np.sum(values * weights, 0) / np.sum(weights, 0)))


def _polygamma(n: int, x: NDArray) -> Any:
    return (-1) ** (n + 1) * math.factorial(n) * special.zeta(n + 1, x) if n else special.psi(x)


def _polygamma_step(n: int, x: NDArray, step: NDArray) -> NDArray:
    """The change from `x` to `x + step`. A short step would cancel, so integrate the slope."""
    nodes, weights = _gauss_rule()
    integral = step * np.sum(weights * _polygamma(n + 1, x + step * nodes), 0)
    difference: NDArray = _polygamma(n, x + step) - _polygamma(n, x)
    return np.where(step < 0.05 * x, integral, difference)


@functools.cache
def _gauss_rule() -> tuple[NDArray, NDArray]:
    nodes, weights = np.polynomial.legendre.leggauss(5)
    return (nodes[:, None] + 1) / 2, weights[:, None] / 2


@_in_blocks
def gammainc(a: NDArray, x: NDArray, orders: Orders) -> NDArray:
    """Over the smaller tail, in the variable `s = log(t / x)`."""
    lower, upper = special.gammainc(a, x), special.gammaincc(a, x)
    s, weights = _rule(lambda s: a * s - x * np.expm1(s), np.where(lower < upper, -1.0, 1.0))

    def of_exponent(orders: Orders) -> Any:
        return np.log(x) - special.psi(a) + s if orders == (1,) else -_polygamma(orders[0] - 1, a)

    tail = np.where(a > 0, np.where(lower < upper, lower, -upper), np.nan)
    return _times_mean(tail, over_exponential(orders, of_exponent), weights)


def _upper_beta_tail(a: NDArray, b: NDArray, x: NDArray, y: NDArray) -> NDArray:
    tail: NDArray = np.where(x < y, special.betaincc(a, b, x), special.betainc(b, a, y))
    return tail


@_in_blocks
def betainc(a: NDArray, b: NDArray, x: NDArray, y: NDArray, orders: Orders) -> NDArray:
    """Over the smaller tail, in the variable `s = logit(t) - logit(x)`. `y` is `1 - x`."""
    upper, lower = _upper_beta_tail(a, b, x, y), _upper_beta_tail(b, a, y, x)
    is_lower = lower < upper
    log_x, log_y = np.where(x < y, [np.log(x), np.log1p(-x)], [np.log1p(-y), np.log(y)])

    def mirrored(first: NDArray, second: NDArray) -> NDArray:
        return np.where(is_lower, [second, first], [first, second])

    (p, q), (behind, ahead) = mirrored(a, b), mirrored(x, y)

    def changes(s: NDArray) -> tuple[NDArray, NDArray]:
        """Of the logarithms of the distances to the end behind, and to the end ahead."""
        drop, capped = ahead * np.expm1(-s), np.minimum(s, 700)
        growth = np.where(drop > -0.5, np.log1p(drop), np.log(behind + ahead * np.exp(-s)))
        return -growth, capped - s - np.log1p(behind * np.expm1(capped))

    def log_weight(s: NDArray) -> Any:
        first, second = changes(s)
        return p * first + q * second

    s, weights = _rule(log_weight, np.ones_like(x), corner=np.log(ahead / behind))
    in_x, in_y = mirrored(*changes(s))

    def of_exponent(orders: Orders) -> Any:
        n = sum(orders) - 1
        if all(orders):
            return _polygamma(n, a + b)
        own, other, logarithm = (a, b, log_x + in_x) if orders[0] else (b, a, log_y + in_y)
        return _polygamma_step(n, own, other) + (0 if n else logarithm)

    tail = np.where((a > 0) & (b > 0), np.where(is_lower, lower, -upper), np.nan)
    return _times_mean(tail, over_exponential(orders, of_exponent), weights)


@_in_blocks
def kve(v: NDArray, x: NDArray, orders: Orders) -> NDArray:
    """K is half the integral of `exp(v t - x cosh t)` over all `t`."""
    peak = np.arcsinh(v / x)
    s, weights = _rule_around_peak(
        lambda s: v * s - 2 * x * np.sinh(peak + s / 2) * np.sinh(s / 2), x
    )
    return _times_mean(special.kve(v, x), (peak + s) ** orders[0], weights)


def _ive_of_positive_order(v: NDArray, x: NDArray, orders: Orders) -> NDArray:
    """Poisson's integral, of `exp(x tanh u) / cosh(u) ** (2 v + 1)` over all `u`."""
    peak = np.arcsinh(x / (v + 0.5)) / 2

    def log_weight(s: NDArray) -> Any:
        widening = np.logaddexp(peak + s, -peak - s) - np.logaddexp(peak, -peak)
        rise = np.sinh(s) / np.cosh(peak + s) / np.cosh(peak)
        return x * rise - (2 * v + 1) * widening

    s, weights = _rule_around_peak(log_weight, x)

    def of_exponent(orders: Orders) -> Any:
        own = np.log(2 * x) - 2 * np.logaddexp(peak + s, -peak - s) if orders == (1,) else 0
        return own - _polygamma(orders[0] - 1, v + 0.5)

    return _times_mean(special.ive(v, x), over_exponential(orders, of_exponent), weights)


@_in_blocks
def ive(v: NDArray, x: NDArray, orders: Orders) -> NDArray:
    """A negative order adds `2 / pi sin(pi |v|) K` to the positive one's."""
    (n,), is_negative, v = orders, v < 0, abs(v)
    result = _ive_of_positive_order(v, x, orders)
    v, x = v[is_negative], x[is_negative]
    for k in range(n + 1 if v.size else 0):
        sine = math.pi**k * special.sindg(180 * v + 90 * k)
        term = math.comb(n, k) * sine * kve(v, x, orders=(n - k,))
        result[is_negative] += 2 / math.pi * np.exp(-2 * x) * term
    return np.where(is_negative, (-1) ** n * result, result)


@_in_blocks
def _by_trapezoids(*shifts: NDArray, orders: Orders) -> NDArray:
    """In `log t`, the integrand is analytic in a wide strip, and so this rule converges fast."""
    logarithms = np.log(shifts)
    finite = np.where(np.isfinite(logarithms), logarithms, np.nan)
    low, high = np.fmin.reduce(finite), np.fmax.reduce(finite)
    step, margin = 0.4, 76
    u = low + np.arange(-margin, np.fmax.reduce(high - low, initial=0) + margin, step)[:, None]
    exponent = u - sum(n / 2 * np.logaddexp(u, x) for n, x in zip(orders, logarithms, strict=True))
    diverges = sum(n * (x == 0) for n, x in zip(orders, shifts, strict=True)) > 1
    return np.where(diverges, np.inf, step * np.sum(np.exp(exponent), 0))


def carlson(*shifts: NDArray, halves: Orders) -> Any:
    """The integral over `t > 0` of the product of each `(t + shift) ** (-half / 2)`."""
    ordered = [shifts[i] for i in np.argsort(halves)]
    match sorted(halves):
        case [1, 1, 1]:
            return 2 * special.elliprf(*ordered)
        case [1, 1, 3]:
            return 2 / 3 * special.elliprd(*ordered)
    return _by_trapezoids(*shifts, orders=halves)
