"""Wrappers that say how an argument takes part in differentiation."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Const:
    """An argument, or a part of one, that is not differentiated. Its gradient is None."""

    val: Any


@dataclass(frozen=True, eq=False)
class Active:
    """For `autodiff` in reverse mode: an argument whose gradient is returned."""

    val: Any


@dataclass(frozen=True, eq=False)
class Duplicated:
    """For `autodiff`: an argument with a shadow, which holds its adjoint or its tangent."""

    val: Any
    dval: Any


@dataclass(frozen=True, eq=False)
class BatchDuplicated:
    """Like `Duplicated`, with a tuple of shadows that are all carried along at once."""

    val: Any
    dval: tuple[Any, ...]
