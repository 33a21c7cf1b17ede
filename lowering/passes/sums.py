"""Recognise a running sum in the body of a loop."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from tracer import ops
from tracer.ir import Node, Op, Value


class Addend(NamedTuple):
    combine: Op
    """`add` or `subtract`."""
    term: Value


def addends(
    total: Value, is_start: Callable[[Value], bool], uses: Counter[Value]
) -> tuple[Value, list[Addend]] | None:
    """Match `total` as a start with terms added, if no partial sum has another use."""
    terms = []
    while uses[total] == 1 and not is_start(total):
        match total.producer:
            case Node(ops.add, [term, total]) if is_start(total):
                terms.append(Addend(ops.add, term))
            case Node(ops.add | ops.subtract as combine, [total, term]):
                terms.append(Addend(combine, term))
            case _:
                return None
    return (total, terms) if uses[total] == 1 else None
