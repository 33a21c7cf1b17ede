"""How calls reach the rules, and how the rest of the tracer sees a stand-in."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
import pandas as pd

from tracer.arrays.base import defers_to
from tracer.arrays.labels import VALUES_OF
from tracer.base import trees
from tracer.base.places import Attribute
from tracer.base.reach import register_holder
from tracer.frontend.foreign_arrays import LIBRARIES, Library, refusal
from tracer.frontend.labelled.hooks import READERS, hook, is_given_traced
from tracer.frontend.labelled.pandas import arithmetic, reductions, stores
from tracer.frontend.labelled.pandas.references import moved
from tracer.frontend.labelled.pandas.stand_ins import (
    REAL,
    RULES,
    Labelled,
    become,
    constant,
    is_labelled,
    labelled,
    values_of,
)
from tracer.frontend.labelled.pandas.structure import lent
from tracer.frontend.registry import Function

_OPERATORS = arithmetic.ARITHMETIC | {
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "matmul": np.matmul,
    "divmod": np.divmod,
}
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}
_TAKE_VALUES = (
    *arithmetic.FLEXIBLE,
    *("dot", "clip", "where", "mask", "fillna", "shift", "reindex", "align", "join", "merge"),
    *("cov", "corr", "assign", "insert", "__setitem__"),
)
_WOULD_KEEP_OBJECTS = ("replace", "combine", "combine_first", "update", "isetitem")
_ONLY_READ = {
    *(*arithmetic.FLEXIBLE, *reductions.REDUCTIONS, "Series", "DataFrame", "concat", "abs"),
    *("assign", "astype", "copy", "cumsum", "diff", "dot", "groupby", "isna", "notna", "reindex"),
    *("shift", "to_numpy"),
}
"""None has `inplace`."""


def _operator(name: str, ufunc: np.ufunc, is_reflected: bool = False) -> Function:
    function = getattr(operator, f"__{name}__", divmod)

    def apply(*operands: Any) -> Any:
        other, operands = operands[-1], operands[:: -1 if is_reflected else 1]
        if defers_to(other) and not np.isscalar(other):
            return NotImplemented
        if LIBRARIES.get(type(other), _PANDAS) is not _PANDAS:
            raise refusal("mixing pandas with another library")
        return arithmetic.elementwise(function, ufunc, *operands)

    return apply


def _in_place(name: str) -> Function:
    return lambda x, other: stores.in_place(getattr(operator, f"__{name}__"), x, other)


for _name, _ufunc in (_OPERATORS | arithmetic.COMPARISONS | _UNARY).items():
    setattr(Labelled, f"__{_name}__", _operator(_name, _ufunc))
for _name, _ufunc in _OPERATORS.items():
    setattr(Labelled, f"__r{_name}__", _operator(_name, _ufunc, is_reflected=True))
    if hasattr(pd.Series, f"__i{_name}__"):
        setattr(Labelled, f"__i{_name}__", _in_place(_name))
        hook(REAL, f"__i{_name}__", _in_place(_name))


def _refuse(name: str, x: Any, *args: Any, **kwargs: Any) -> None:
    raise refusal(f"`{type(x).__name__}.{name}`")


def _store(indexer: Any, key: Any, value: Any) -> None:
    RULES["_store"](indexer.obj, indexer.name, key, value)


def _concat(objs: Any, **options: Any) -> Any:
    return moved(pd.concat, objs, **constant(options, "making labels"))


for _name in _TAKE_VALUES:
    hook(REAL, _name, RULES[_name])
for _name in _WOULD_KEEP_OBJECTS:
    hook(REAL, _name, functools.partial(_refuse, _name))
hook([pd.Series], "map", RULES["map"])
hook(REAL, "__init__", stores.initialise)
hook(REAL, "__array_ufunc__", Labelled.__array_ufunc__)
_INDEXERS = [type(getattr(pd.Series([0.0]), name)) for name in ("loc", "iloc", "at", "iat")]
hook(_INDEXERS, "__setitem__", _store, lambda arguments: is_given_traced(arguments[-1]))
hook([pd], "concat", _concat)
hook([pd], "merge", RULES["merge"])
for _name, _opposite in (("isna", "notna"), ("isnull", "notnull")):
    hook([pd], _name, np.isnan)
    hook([pd], _opposite, lambda x: ~np.isnan(x))


class _Labels:
    """All of a stand-in but its traced values."""

    def __init__(self, x: Labelled) -> None:
        self._sketch, self._is_traced, self._shape = x._sketch, x._is_traced, x._array.shape

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Labels) or self._shape != other._shape:
            return False
        a, b = self._sketch, other._sketch
        if not all(map(pd.Index.identical, a.axes, b.axes)) or (a.ndim == 1 and a.name != b.name):
            return False
        if self._is_traced is None or other._is_traced is None:
            return self._is_traced is other._is_traced
        return np.array_equal(self._is_traced, other._is_traced) and bool(a.equals(b))

    def __hash__(self) -> int:
        return hash(self._shape)

    def children_in(self, seed: Any) -> list[Any]:
        if self._is_traced is not None:
            raise refusal("a seed for a frame with constant columns")
        return [values_of(RULES["reindex_like"](seed, self._sketch) if is_labelled(seed) else seed)]

    def around(self, children: list[Any]) -> Any:
        (values,) = children
        if values is not None and np.shape(values) == self._shape:
            return labelled(self._sketch, values, self._is_traced)
        if values is not None and self._is_traced is not None:
            raise refusal("a batch of frames with constant columns")
        return values


class _Values(Attribute):
    """When the trace ends and these become real, so does the stand-in around them."""

    def set(self, value: Any) -> None:
        become(self.owner, _Labels(self.owner).around([value]))


_CONVERTING = frozenset[Function](
    {np.linalg.solve, np.linalg.inv, np.linalg.cholesky, np.trapezoid}
)
_PANDAS = Library(lambda x: type(x) is Labelled, arithmetic.apply_ufunc, _CONVERTING)
LIBRARIES.update(dict.fromkeys((*REAL, Labelled), _PANDAS))
VALUES_OF[Labelled] = lent
READERS["pandas"] = _ONLY_READ.__contains__
trees.register_class(Labelled, lambda x: (_Labels.around, _Labels(x), [x._array]))
register_holder(Labelled, lambda x: iter([(_Values(x, "_array"), x._array)]))
