"""A rewrite takes an op's operands and attributes, and returns a simpler value or None.

Rewrites also run before differentiation, so each must keep the derivative as well as the value.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

from tracer import ops
from tracer.ir import Op, Value, current

Rewrite = Callable[..., Value | tuple[Value, ...] | None]
R = TypeVar("R", bound=Rewrite)

REWRITES: dict[Op, list[Rewrite]] = defaultdict(list)


def rewrite(*targets: Op) -> Callable[[R], R]:
    def register(function: R) -> R:
        for op in targets:
            REWRITES[op].append(function)
        return function

    return register


def is_all(x: Value, number: complex) -> bool:
    element = ops.uniform_element(x)
    return element is not None and bool(element == number)


def may_reassociate() -> bool:
    """Whether the op that is being rewritten may come out rounded differently."""
    return current().origin.settings.config.reassociate
