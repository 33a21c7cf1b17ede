"""A number that comes out of a compiled branch or loop, and what it may have been in Python.

One IR value has one dtype, but in Python `total` may be the `int` 0 on one path and a
`np.float64` on another. A tag, which is dead code until something asks, says which.
"""

from __future__ import annotations

import functools
import itertools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tracer import ops
from tracer.arrays.base import PYTHON_NUMBERS, PythonKind
from tracer.arrays.buffer import Buffer
from tracer.arrays.traced import TracedScalar
from tracer.base import dtypes
from tracer.base.bytecode import site_of
from tracer.base.dtypes import NDArray
from tracer.base.errors import MergeError
from tracer.base.source import is_ours
from tracer.ir import Value
from tracer.recording.journal import UnstableState
from tracer.recording.trace import active_trial, current_scope, raise_if

SENTINELS = frozenset(map(id, (np.nan, np.inf, math.nan, math.inf)))
"""People test for these with `is`, which a computed NaN or infinity fails."""


T = TypeVar("T")

_OTHER_TYPE = (
    "the type of this number depends on a traced value. Give it one type on every path, as with "
    "`0.0` for `0`."
)


class Variant(NamedTuple):
    cls: type
    sentinel: int | None = None
    """The identity of the object, if it is one of those."""
    is_huge: bool = False
    """Whether it is an integer that is about to outgrow 64 bits."""

    @property
    def is_integral(self) -> bool:
        return np.dtype(self.cls).kind in "biu"

    def given(self, array: NDArray) -> Any:
        if self.cls is np.ndarray:
            return array
        return self.cls(array.real[()] if np.dtype(self.cls).kind != "c" else array[()])


class MergedScalar(TracedScalar):
    def __init__(
        self, value: Value, python_kind: PythonKind, variants: Sequence[Variant], tag: Value
    ) -> None:
        super().__init__(Buffer(value, ()), value.type, python_kind)
        self.variants = variants
        self.tag = Buffer(tag, ())
        """The position of the variant that this is."""

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return self.buffer, self.tag

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Exact if the user's code asks. NumPy and we ourselves only want the dtype's class."""
        frame = sys._getframe(1)
        if not is_ours(frame.f_globals):
            site = site_of(frame)
            if site.is_class_pattern or site.attribute == "__class__":
                return self.exact_class()
        return self._usual_class()

    @property
    def may_be_integral(self) -> bool:
        return any(variant.is_integral for variant in self.variants)

    def exact_class(self) -> type:
        return self.decided(lambda variant: variant.cls)

    def in_its_own_class(self) -> Any:
        cls = self.exact_class()
        return self.astype(cls).item() if cls in PYTHON_NUMBERS else self.astype(cls)

    def decided(self, question: Callable[[Variant], T]) -> T:
        """The answer for this number's variant, now.

        If that cannot be computed, it is that for the dtype's own class, and the program checks it.
        """
        answers = list(map(question, self.variants))
        if len(set(answers)) == 1:
            return answers[0]
        if (tag := self.tag.known()) is not None:
            return answers[tag]
        if active_trial():
            raise UnstableState("it needs the type of a number, and that varies")
        trace = current_scope().trace
        if trace.can_compute(self.tag.read()):
            # Mostly a library's check of its argument, which the user can do nothing about.
            return answers[trace.compute(self.tag.read(), "the type of a number", may_warn=False)]
        presumed = next(
            (
                a
                for a, v in zip(answers, self.variants, strict=True)
                if v.cls is self._usual_class()
            ),
            answers[-1],
        )
        differs = self.is_one_that(lambda variant: question(variant) != presumed)
        assert isinstance(differs, Value)
        raise_if(differs, MergeError, _OTHER_TYPE)
        return presumed

    def is_one_that(self, test: Callable[[Variant], bool]) -> bool | Value:
        """Whether this number's variant passes `test`."""
        passing = [i for i, variant in enumerate(self.variants) if test(variant)]
        if len(passing) in (0, len(self.variants)):
            return bool(passing)
        return functools.reduce(ops.bit_or, [ops.equal(self.tag.read(), i) for i in passing])

    def given(self, array: NDArray) -> Any:
        return Variant(self.exact_class()).given(array)

    def __index__(self) -> int:
        return self.given(self.concrete("an index")).__index__()  # type: ignore[no-any-return]


def variants_of(number: Any) -> Sequence[Variant]:
    if isinstance(number, MergedScalar):
        return number.variants
    sentinel = id(number) if id(number) in SENTINELS else None
    return [Variant(number.__class__, sentinel, type(number) is int and abs(number) >= 2**62)]


def tag_among(variants: Sequence[Variant], number: Any) -> Value:
    """The position in `variants` of the one that `number` is."""
    positions = [variants.index(variant) for variant in variants_of(number)]
    if len(set(positions)) == 1:
        return ops.constant(positions[0], dtypes.int32)
    return looked_up(positions, number.tag.read())


def looked_up(table: list[int], index: Value) -> Value:
    if table == list(range(len(table))):
        return index
    found = ops.full(index.shape, table[0], dtypes.int32)
    for i, entry in enumerate(table[1:], 1):
        found = ops.select(ops.equal(index, i), entry, found)
    return found


def is_merged(x: Any) -> bool:
    return issubclass(type(x), MergedScalar)  # `isinstance` would ask any stand-in for its class


def is_mixed(x: Any) -> bool:
    """Whether `x` is a number whose class depends on a traced value."""
    return issubclass(type(x), MergedScalar) and len({variant.cls for variant in x.variants}) > 1


def either(result: Any, condition: Value, if_true: Any, if_false: Any) -> MergedScalar:
    """`result`, which in Python is one of two numbers."""
    variants = list(dict.fromkeys([*variants_of(if_true), *variants_of(if_false)]))
    tags = [tag_among(variants, x) for x in (if_true, if_false)]
    tag = ops.select(condition, *tags) if variants[1:] else tags[0]
    return MergedScalar(result.read(), result.python_kind, variants, tag)


def computed_from(result: Any, operands: Sequence[Any], class_of: Callable[..., type]) -> Any:
    """`result` of an operator, whose class in Python is `class_of(*classes of the operands)`."""
    choices = [variants_of(x) if is_mixed(x) else variants_of(x)[:1] for x in operands]
    classes = [class_of(*(v.cls for v in case)) for case in itertools.product(*choices)]
    variants = list(map(Variant, dict.fromkeys(classes)))
    if len(variants) == 1:
        return result
    mixed = [x for x in operands if is_mixed(x)]
    case = mixed[0].tag.read()
    for x in mixed[1:]:
        case = case * len(x.variants) + x.tag.read()
    positions = [variants.index(Variant(cls)) for cls in classes]
    return MergedScalar(result.read(), result.python_kind, variants, looked_up(positions, case))
