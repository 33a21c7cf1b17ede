"""What a solve is given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autodiff.solvers.functions import Callback
from autodiff.solvers.odes.methods import Method
from tracer.frontend.registry import Array
from tracer.frontend.scipy.operands import held

_FEWEST_STEPS = 50


class Event(NamedTuple):
    function: Callback
    direction: Array
    limit: int | None
    """The occurrence that ends the solve."""
    capacity: int


class Problem(NamedTuple):
    f: Callback
    start: Array
    end: Array
    y: Array
    method: Method
    rtol: Array
    atol: Array
    max_step: Array = np.inf
    first_step: Array = None
    events: Sequence[Event] = ()
    stops: Array = None
    """Times that no step may cross."""
    may_be_explicit: bool = False
    """Whether an explicit method is worth a try before the stiff one."""
    most_attempts: int | None = None
    edited: Callback | None = None
    """If `f` writes into the state that it is given, what it leaves there."""

    def room(self, t: Array, direction: Array) -> Array:
        """The longest step from `t`."""
        if self.stops is None:
            return self.max_step
        ahead = (self.stops - t) * direction
        return np.minimum(np.min(np.where(ahead > shortest_step(t), ahead, np.inf)), self.max_step)


def longest_step(start: Array, end: Array) -> Array:
    """Where the steps are ours to choose. From rest, longer ones could pass over a pulse."""
    start, end = held(start), held(end)
    return np.fmax(abs(end - start) / _FEWEST_STEPS, np.maximum(*map(shortest_step, (start, end))))


def shortest_step(t: Array) -> Array:
    return 10 * np.maximum(np.abs(np.spacing(t)), 1e-300)
