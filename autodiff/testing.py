"""Check the derivatives of your own functions."""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from autodiff.api.arguments import is_float
from autodiff.api.markers import Const
from autodiff.api.zygote import pullback, pushforward
from lowering.runtime.transfer import to_host
from tracer.base import dtypes, trees
from tracer.base.dtypes import NDArray
from tracer.frontend import dispatch
from tracer.frontend.interception import run_traced
from tracer.recording.trace import active_scope

__all__ = ["check_gradients"]

_DIRECTIONS = 2
_Flat = Callable[..., list[Any]]
"""A function from float leaves to float leaves."""


def _noise(rng: np.random.Generator, like: Any) -> NDArray:
    real, imaginary = rng.standard_normal((2, *np.shape(like)))
    dtype = dtypes.native(np.result_type(like))
    return np.asarray(real + 1j * imaginary if dtype.kind == "c" else real, dtype)


def _joined(arrays: Sequence[Any]) -> NDArray:
    return np.concatenate([np.zeros(0, complex), *(np.ravel(a).astype(complex) for a in arrays)])


def _epsilon(arrays: Sequence[Any]) -> float:
    return max(float(ml_dtypes.finfo(np.result_type(a)).eps) for a in arrays)  # type: ignore[no-untyped-call]


def _difference(f: _Flat, point: list[Any], i: int, direction: NDArray) -> tuple[NDArray, float]:
    """A central difference in plain NumPy, and how far off it may be.

    The step is the one at which it agrees best with its neighbours.
    """

    def at(offset: float) -> list[Any]:
        moved = [np.array(x)[()] if not isinstance(x, np.ndarray) else x.copy() for x in point]
        # In double precision, or the step would be too large to show anything.
        shifted = point[i] + offset * direction.astype(np.promote_types(direction.dtype, float))
        moved[i] = np.asarray(shifted) if isinstance(point[i], np.ndarray) else shifted[()]
        return f(*moved)

    size = math.log10(float(np.max(abs(_joined([point[i]])), initial=0)) or 1)
    slopes, roundings = [], []
    for power in range(round(max(size, 0)) - 1, round(min(size, 0)) - 14, -1):
        step = 10.0**power
        # A long step may leave the function's domain.
        with (
            contextlib.suppress(ValueError, ArithmeticError),
            warnings.catch_warnings(action="ignore"),
        ):
            results = at(step)
            ahead, behind = _joined(results), _joined(at(-step))
            slopes.append(np.where(ahead == behind, 0, ahead - behind) / (2 * step))
            magnitude = np.linalg.norm(ahead[np.isfinite(ahead)])
            roundings.append(_epsilon(results) * magnitude / step)
    # A step too short to move a coarse intermediate value gives zero with false confidence.
    usable = [k for k in range(1, len(slopes) - 1) if slopes[k].any()] or range(1, len(slopes) - 1)
    doubts = {
        k: roundings[k] + max(np.linalg.norm(slopes[k] - slopes[k + side]) for side in (-1, 1))
        for k in usable
    }
    if not (finite := [k for k in doubts if np.isfinite(doubts[k])]):
        raise ValueError("the function is not finite around this point, so it cannot be checked")
    # Long steps across a wiggly function agree on a tiny slope, so a clear slope goes first.
    clear = [k for k in finite if doubts[k] < 1e-3 * np.linalg.norm(slopes[k])]
    best = min(clear or finite, key=doubts.__getitem__)
    return slopes[best], 2 * float(doubts[best])


def _check(f: _Flat, point: list[Any], names: list[str], order: int, path: str) -> None:
    rng = np.random.default_rng(0)
    results, back = pullback(f, *point)
    if not results:
        raise ValueError("the function returns no float, so there is no gradient to check")
    push, weights = pushforward(f, *point), [_noise(rng, y) for y in results]
    gradients, weight = back(weights), _joined(weights)
    tolerance = _epsilon([*point, *results]) ** 0.4

    def require(is_close: Any, name: str, what: str, got: Any, expected: Any) -> None:
        if not is_close:
            error = np.linalg.norm(np.atleast_1d(got - expected))
            raise AssertionError(
                f"{name}: {path}{what}: the error is {error:.3g}, "
                f"in a derivative of size {np.linalg.norm(np.atleast_1d(expected)):.3g}"
            )

    for i, name in enumerate(names):
        for _ in range(_DIRECTIONS):
            direction = _noise(rng, point[i])
            tangent = _joined(push(*(direction if j == i else None for j in range(len(point)))))
            terms = (_joined([gradients[i]]).conj() * _joined([direction])).real
            size = np.linalg.norm(tangent)
            estimate, doubt = _difference(f, point, i, direction)
            slope, spread = np.vdot(weight, estimate).real, np.linalg.norm(terms) + size
            is_close = abs(terms.sum() - slope) <= 5 * (tolerance * spread + doubt)
            require(
                is_close, name, "reverse mode and finite differences disagree", terms.sum(), slope
            )
            is_close = np.linalg.norm(tangent - estimate) <= tolerance * size + doubt
            require(
                is_close, name, "forward mode and finite differences disagree", tangent, estimate
            )
            slope = np.vdot(weight, tangent).real
            is_close = abs(terms.sum() - slope) <= tolerance * spread + doubt
            require(is_close, name, "reverse and forward mode disagree", terms.sum(), slope)
    if order > 1:
        tangents = [_noise(rng, x) for x in point]
        derivatives: dict[str, _Flat] = {
            "gradient": lambda *xs: list(pullback(f, *xs)[1](weights)),
            "tangent": lambda *xs: pushforward(f, *xs)(*tangents),
        }
        for kind, derivative in derivatives.items():
            _check(derivative, point, names, order - 1, f"{path}in the derivative of the {kind}, ")


def check_gradients(f: Callable[..., Any], *args: Any, order: int = 1) -> None:
    """Check both modes against finite differences and each other, up to derivatives of `order`.

    Raises `AssertionError`, naming the argument and the error. Choose a point where `f` is smooth.
    """
    if order < 1:
        raise ValueError(f"order must be 1 or more, not {order}")
    groups = [trees.flatten(x, stop_at=Const) for x in to_host(args)]
    places = [
        (i, j) for i, (leaves, _) in enumerate(groups) for j, x in enumerate(leaves) if is_float(x)
    ]
    names = [f"argument {i}" + (f", leaf {j}" if groups[i][1] else "") for i, j in places]

    def flat(*values: Any) -> list[Any]:
        given = dict(zip(places, values, strict=True))
        arguments = [
            trees.unflatten(structure, [given.get((i, j), _fixed(x)) for j, x in enumerate(leaves)])
            for i, (leaves, structure) in enumerate(groups)
        ]
        result = run_traced(f, *arguments) if active_scope() else f(*arguments)
        return [y for y in trees.flatten(result)[0] if is_float(y)]

    _check(flat, [groups[i][0][j] for i, j in places], names, order, "")


def _fixed(leaf: Any) -> Any:
    """A copy that the function may write into, whether it is being traced or not."""
    if isinstance(leaf, Const):
        return trees.map_leaves(_fixed, leaf.val)
    return dispatch.call(np.array, (leaf,), {}) if isinstance(leaf, np.ndarray) else leaf
