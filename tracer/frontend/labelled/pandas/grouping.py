"""`groupby`, with keys that are constant, and `rolling`."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from tracer.base.dtypes import NDArray
from tracer.frontend.foreign_arrays import refusal
from tracer.frontend.labelled.pandas.reductions import REDUCTIONS, reduced
from tracer.frontend.labelled.pandas.stand_ins import (
    Labelled,
    as_sketched,
    constant,
    dtype_of,
    labelled,
    rule,
    values_of,
)
from tracer.frontend.labelled.pandas.structure import require_constant_keys
from tracer.frontend.registry import Array

_CODES = "the group of each row"


def _by_group(name: str, a: Array, groups: NDArray, count: int, options: dict[str, Any]) -> Array:
    """Reduce the rows of `a` in each of `count` groups. A row of the group -1 is left out."""
    rows = np.flatnonzero(groups >= 0)
    rows = rows[np.argsort(groups[rows], kind="stable")]
    sizes = np.bincount(groups[rows], minlength=count)
    starts, parts, order = np.cumsum(sizes) - sizes, [], []
    # Groups of like size are padded with NaN to one length, which wastes at most half.
    for width in np.unique(classes := 2 ** np.ceil(np.log2(np.maximum(sizes, 1))).astype(int)):
        order.append(chosen := np.flatnonzero(classes == width))
        is_row = np.arange(width) < sizes[chosen, None]
        block = a[rows[np.where(is_row, starts[chosen, None] + np.arange(width), 0)]]
        is_row = is_row.reshape(is_row.shape + (1,) * (a.ndim - 1))
        parts.append(reduced(name, np.where(is_row, block, np.nan), 1, dict(options)))
    return np.concatenate(parts)[np.argsort(np.concatenate(order))]


class Grouped:
    def __init__(self, x: Any, options: dict[str, Any], selection: Any = None) -> None:
        self._labelled, self._options, self._selection = x, options, selection

    def _of(self, sketch: Any) -> Any:
        return sketch.groupby(**self._options | {"as_index": True})

    @functools.cached_property
    def _sketch(self) -> Any:
        whole = self._of(self._labelled._sketch)
        return whole if self._selection is None else whole[self._selection]

    @functools.cached_property
    def _groups(self) -> tuple[NDArray, int]:
        """For each row its position in an aggregate, or -1; and the length of that."""
        sketch, codes = self._labelled._sketch, self._sketch.ngroup().to_numpy(float)
        if sketch.ndim == 1:
            order = self._of(pd.Series(codes, sketch.index)).max()
        else:
            order = self._of(sketch.assign(**{_CODES: codes}))[_CODES].max()
        positions = np.flatnonzero(order.notna())
        found = pd.Index(order.iloc[positions]).get_indexer(codes)
        return np.append(positions, -1)[found], len(order)

    def _reduced(self, name: Any, options: dict[str, Any], *, per_row: bool) -> Any:
        is_plain = options.get("skipna", True) and not np.ndim(options.get("q", 0))
        if type(name) is not str or name not in REDUCTIONS or not is_plain:
            raise refusal("this aggregate of groups")
        run = self._sketch.transform if per_row else self._sketch.agg
        sketch, x, (groups, count) = run(name, **options), self._labelled, self._groups
        if x.ndim > 1:
            x = x[sketch.name if sketch.ndim == 1 else sketch.columns]
        if type(x) is not Labelled:
            return sketch
        options.pop("numeric_only", None)
        values = _by_group(name, x._array, groups, count, options)
        if per_row:
            has_group = (groups >= 0).reshape(groups.shape + (1,) * (values.ndim - 1))
            values = np.where(has_group, values[groups], np.nan)
        if x._is_traced is None:
            return as_sketched(sketch, values)
        return labelled(sketch, values.astype(dtype_of(sketch.loc[:, x._is_traced])), x._is_traced)

    def agg(self, func: Any, **options: Any) -> Any:
        result = self._reduced(func, options, per_row=False)
        return result if self._options.get("as_index", True) else result.reset_index()

    aggregate = agg

    def transform(self, func: Any, **options: Any) -> Any:
        return self._reduced(func, options, per_row=True)

    def __getitem__(self, selection: Any) -> Any:
        self._sketch[selection]  # for pandas' own errors
        if self._options.get("as_index", True) and type(self._labelled[selection]) is not Labelled:
            return self._sketch[selection]
        return Grouped(self._labelled, self._options, selection)

    def __len__(self) -> int:
        return len(self._sketch)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        x = self._labelled if self._selection is None else self._labelled[self._selection]
        codes = self._sketch.ngroup().to_numpy(float)
        keys = [key for key, part in self._sketch if len(part)]
        for key, code in zip(keys, np.unique(codes[codes >= 0]), strict=True):
            yield key, x.iloc[np.flatnonzero(codes == code)]

    def __getattr__(self, name: str) -> Any:
        if name in REDUCTIONS:
            return lambda *args, **kwargs: self._reduction(name, args, kwargs)
        if name in ("groups", "indices", "ngroup", "ngroups") or (
            name == "size" and self._options.get("as_index", True)
        ):
            return getattr(self._sketch, name)
        if name.startswith("_"):
            raise AttributeError(name)
        if not hasattr(type(self._sketch), name):
            getattr(self._sketch, name)  # for pandas' own error
            return self[name]
        raise refusal(f"`{name}` of groups")

    def _reduction(self, name: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if args:
            raise refusal(f"`{name}` of groups with a positional argument")
        return self.agg(name, **options)


@rule("groupby")
def groupby(x: Any, by: Any = None, *, level: Any = None, **options: Any) -> Grouped:
    for key in by if type(by) is list else [by]:
        require_constant_keys(x, [key.key if isinstance(key, pd.Grouper) else key])
    if "axis" in options:
        raise refusal("the argument `axis` of `groupby`")
    return Grouped(x, constant({"by": by, "level": level, **options}, "a key of `groupby`"))


class Rolling:
    def __init__(self, x: Any, window: int, min_periods: int | None, center: bool) -> None:
        self._labelled, self._sketch = x, x._sketch.rolling(window, min_periods, center)
        self._least = window if min_periods is None else min_periods
        last = (window - 1) // 2 if center else 0
        self._rows = np.arange(len(x))[:, None] + np.arange(last - window + 1, last + 1)

    def _reduction(self, name: str, **options: Any) -> Any:
        a, rows = values_of(self._labelled).astype(float), self._rows
        is_row = ((rows >= 0) & (rows < len(a))).reshape(rows.shape + (1,) * (a.ndim - 1))
        block = a[np.clip(rows, 0, len(a) - 1)]
        block = np.where(is_row & np.isfinite(block), block, np.nan)
        is_enough = reduced("count", block, 1, {}) >= self._least
        values = np.where(is_enough, reduced(name, block, 1, dict(options)), np.nan)
        return as_sketched(getattr(self._sketch, name)(**options), values)

    def __getattr__(self, name: str) -> Any:
        if name in ("sum", "mean", "var", "std", "min", "max", "median"):
            return lambda **options: self._reduction(name, **options)
        if name.startswith("_"):
            raise AttributeError(name)
        raise refusal(f"`{name}` of a rolling window")


@rule("rolling")
def rolling(x: Any, window: Any, min_periods: int | None = None, center: bool = False) -> Rolling:
    if not isinstance(window, (int, np.integer)):
        raise refusal("a window that is not a number of rows")
    return Rolling(x, int(window), min_periods, center)
