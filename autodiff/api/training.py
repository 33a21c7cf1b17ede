"""A step of training, gradient and update together, as one executable."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from autodiff.api.arguments import Function, is_float, private_copy
from autodiff.api.markers import Const
from autodiff.api.zygote import withgradient
from lowering.runtime.staging import run_transform
from lowering.runtime.transfer import to_host
from tracer import ops
from tracer.arrays.base import ArrayLike
from tracer.arrays.conversion import as_array, as_value
from tracer.arrays.traced import Traced, stand_in_for
from tracer.base import trees
from tracer.base.errors import message_at


def _trainable(params: Any) -> Any:
    """What an optimiser sees: None for a leaf that has no gradient, and no class unknown to JAX."""
    leaves, structure = trees.flatten(params)
    floats = [np.positive(x) if is_float(x) else None for x in leaves]  # Python floats get a dtype
    return trees.unflatten(trees.with_dictionaries_for_dataclasses(structure), floats)


class Adapter(NamedTuple):
    """How to call the optimisers and schedules of a package whose code does not take ndarrays."""

    init: Callable[[Any, Any], Any]
    """From the optimiser and the parameters, to its state."""
    traceable: Callable[[Function], Function]
    """One of its functions, made to take traced values."""


ADAPTERS: dict[str, Adapter] = {}
"""By the name of the package."""


def adapter_for(x: Any) -> Adapter | None:
    x = x.func if isinstance(x, functools.partial) else x
    return ADAPTERS.get(str(getattr(x, "__module__", "")).partition(".")[0])


def _initial_state(optimizer: Any, params: Any) -> Any:
    trainable, adapter = _trainable(to_host(params)), adapter_for(optimizer)
    return adapter.init(optimizer, trainable) if adapter else optimizer.init(trainable)


@dataclass(frozen=True, eq=False)
class TrainState:
    """A tree of all that training changes. To resume, pass the saved `opt_state` and `step`.

    `optimizer` is one of `ad.optim` or any Optax transformation.
    """

    params: Any
    optimizer: Any
    opt_state: Any = None
    step: Any = 0

    def __post_init__(self) -> None:
        if isinstance(self.optimizer, type) or not hasattr(self.optimizer, "update"):
            cause = f"{self.optimizer!r} is not an optimiser."
            raise TypeError(message_at(cause, "Pass one such as `ad.optim.Adam(1e-3)`."))
        if self.opt_state is None:
            object.__setattr__(self, "opt_state", _initial_state(self.optimizer, self.params))
        if not isinstance(self.step, ArrayLike):  # a Python int would be static, and recompile
            object.__setattr__(self, "step", np.int64(operator.index(self.step)))


trees.register_dataclass(TrainState, static=["optimizer"])


def _like(old: Any, new: Any) -> Any:
    """`new` in the kind and dtype of `old`, so that the next step finds the same executable."""
    if not isinstance(old, Traced) or new is None or as_array(new).shape != old.shape:
        return new
    return stand_in_for(ops.cast(as_value(new), old.dtype), old.python_kind, old.order)


def _updated(state: TrainState, gradients: Any, loss: Any) -> TrainState:
    optimizer, trainable = state.optimizer, _trainable(state.params)
    adapter = adapter_for(optimizer)
    update = adapter.traceable(optimizer.update) if adapter else optimizer.update
    extra = {"value": loss} if type(optimizer).__name__.endswith("ExtraArgs") else {}
    updates, opt_state = update(_trainable(gradients), state.opt_state, trainable, **extra)
    params, structure = trees.flatten(state.params)
    changes = trees.leaves_like(trees.flatten(trainable)[1], updates)
    moved = [p if d is None else _like(p, p + d) for p, d in zip(params, changes, strict=True)]
    old, kept = trees.flatten(state.opt_state)
    new = map(_like, old, trees.leaves_like(kept, opt_state))
    return TrainState(
        trees.unflatten(structure, moved),
        optimizer,
        trees.unflatten(kept, new),
        _like(state.step, state.step + 1),
    )


def train_step(loss_fn: Function, state: TrainState, *batch: Any) -> tuple[TrainState, Any]:
    """`(state, val)` after one step, where `val` is `loss_fn(state.params, *batch)`.

    Of a tuple the first item is the loss. Like `gradient`, it sees today's closures and globals.
    """
    if not isinstance(state, TrainState):
        cause = f"`train_step` takes a `TrainState` after the loss, not a `{type(state).__name__}`."
        raise TypeError(message_at(cause, "Make one with `ad.TrainState(params, optimizer)`."))

    def step(state: TrainState, *batch: Any) -> tuple[TrainState, Any]:
        traced = private_copy(state)
        value, (gradients, *_) = withgradient(loss_fn, traced.params, *map(Const, batch))
        return _updated(traced, gradients, value[0] if isinstance(value, tuple) else value), value

    result: tuple[TrainState, Any] = run_transform(step, loss_fn, (state, *batch))
    return result
