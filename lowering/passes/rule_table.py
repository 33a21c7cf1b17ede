"""Rules that are registered for an op, or for every op that has a trait."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from tracer.ir import Op, Trait

Rule = Callable[..., Any]
R = TypeVar("R", bound=Rule)


class RuleTable:
    """An op's rules are found when they are first asked for, so it may be declared at any time."""

    def __init__(self) -> None:
        self._entries: list[tuple[Op | Trait, Rule]] = []
        self._found: dict[Op, list[Rule]] = {}

    def register(self, *targets: Op | Trait) -> Callable[[R], R]:
        """A rule for a trait takes the op as its first argument."""

        def add(rule: R) -> R:
            self._entries += ((target, rule) for target in targets)
            self._found.clear()
            return rule

        return add

    def __getitem__(self, op: Op) -> list[Rule]:
        """In the order of their registration."""
        if op not in self._found:
            self._found[op] = [
                rule if target is op else functools.partial(rule, op)
                for target, rule in self._entries
                if target is op or target in op.traits
            ]
        return self._found[op]
