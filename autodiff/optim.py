"""Optimisers in plain NumPy, with Optax's protocol.

`init(params)` gives a state of plain containers of arrays. `update(grads, state, params)` gives
what to add to the parameters, and the next state. `lr` is a float or a function of the step,
which counts from 0.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from autodiff.api.arguments import is_float
from autodiff.api.control_flow import trace
from autodiff.api.training import TrainState, adapter_for, train_step
from tracer.arrays.base import ArrayLike
from tracer.base import dtypes, trees
from tracer.base.dtypes import DType

__all__ = ["Adam", "AdamW", "Descent", "Momentum", "TrainState", "train_step"]

State = dict[str, Any]


def _dtype(x: Any) -> DType:
    return dtypes.native(x.dtype if hasattr(x, "dtype") else np.result_type(x))


def _as(number: Any, dtype: DType) -> Any:
    """A schedule or a count must not widen float32."""
    if isinstance(number, (ArrayLike, np.ndarray, np.generic)):
        return np.positive(number, dtype=dtypes.real_part(dtype))
    return number


@dataclass(frozen=True)
class _Optimiser:
    lr: float | Callable[[Any], Any]

    _MOMENTS: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if isinstance(value, ArrayLike) or (field.name == "lr" and callable(value)):
                continue
            is_decay = field.name in ("momentum", "b1", "b2")
            if not 0 <= value < (1 if is_decay else np.inf):
                limit = "at least 0 and below 1" if is_decay else "finite and not negative"
                raise ValueError(f"{field.name} must be {limit}, not {value!r}")
            object.__setattr__(self, field.name, float(value))

    def init(self, params: Any) -> State:
        """Moments are at least float32: in half precision, squared gradients underflow."""

        def zeros(x: Any) -> Any:
            return (
                np.zeros(np.shape(x), dtypes.at_least_single(_dtype(x)))[()]
                if is_float(x)
                else None
            )

        return {
            "count": np.int64(0),
            **{key: trees.map_leaves(zeros, params) for key in self._MOMENTS},
        }

    def update(self, grads: Any, state: State, params: Any = None) -> tuple[Any, State]:
        rate, count = self._rate(state["count"]), state["count"] + 1
        gradients, structure = trees.flatten(grads)
        given = (trees.leaves_like(structure, x) for x in (params, *map(state.get, self._MOMENTS)))
        rows = []
        for g, p, *moments in zip(gradients, *given, strict=True):
            if is_float(g):
                dtype, wide = _dtype(g), dtypes.at_least_single(_dtype(g))
                direction, *moments = self._step(np.positive(g, dtype=wide), p, count, *moments)
                rows.append([(-_as(rate, wide) * direction).astype(dtype), *moments])
            else:
                rows.append([None, *moments])
        columns = range(1 + len(self._MOMENTS))
        updates, *new = (trees.unflatten(structure, [row[i] for row in rows]) for i in columns)
        return updates, {"count": count, **dict(zip(self._MOMENTS, new, strict=True))}

    def _rate(self, step: Any) -> Any:
        if not callable(self.lr):
            return self.lr
        adapter = adapter_for(self.lr)
        return (adapter.traceable(self.lr) if adapter else trace(self.lr))(step)

    def _step(self, g: Any, p: Any, count: Any, *moments: Any) -> tuple[Any, ...]:
        """For one leaf: the direction of ascent, then the new moments."""
        return (g,)


@dataclass(frozen=True)
class Descent(_Optimiser):
    """Plain gradient descent."""


@dataclass(frozen=True)
class Momentum(_Optimiser):
    """Descent along a decaying sum of the gradients."""

    momentum: float = 0.9

    _MOMENTS = ("velocity",)

    def _step(self, g: Any, p: Any, count: Any, *moments: Any) -> tuple[Any, ...]:
        velocity = g + self.momentum * moments[0]
        return velocity, velocity


@dataclass(frozen=True)
class Adam(_Optimiser):
    """Kingma and Ba's method (2015)."""

    b1: float = 0.9
    b2: float = 0.999
    eps: float = 1e-8

    _MOMENTS: ClassVar[tuple[str, ...]] = ("mu", "nu")

    def _step(self, g: Any, p: Any, count: Any, *moments: Any) -> tuple[Any, ...]:
        mu = self.b1 * moments[0] + (1 - self.b1) * g
        nu = self.b2 * moments[1] + (1 - self.b2) * np.real(g * np.conj(g))
        first, second = (_as(1 / (1 - decay**count), g.dtype) for decay in (self.b1, self.b2))
        return mu * first / (np.sqrt(np.real(nu) * second) + self.eps), mu, nu


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam, with a decay of the weights that does not go through its moments."""

    weight_decay: float = 1e-4

    def _step(self, g: Any, p: Any, count: Any, *moments: Any) -> tuple[Any, ...]:
        if p is None:
            raise TypeError("AdamW needs the parameters: call `update(grads, state, params)`")
        direction, *new = super()._step(g, p, count, *moments)
        return direction + self.weight_decay * p, *new
