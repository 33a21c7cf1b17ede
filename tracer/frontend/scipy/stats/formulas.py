"""The table of standardised distributions, and ways to make one entry from another.

An entry has a formula for each method, of the point and then the shapes, which need only hold
inside the support. `logpdf` and `pdf` also stand for a discrete distribution's masses. `valid`,
`support`, `mean`, `var` and `entropy` take only the shapes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from tracer.frontend.registry import Array
from tracer.frontend.scipy.stats.numerics import log1mexp

Formula: TypeAlias = Callable[..., Any]
Formulas: TypeAlias = dict[str, Formula]

TABLE: dict[type, Formulas] = {}
"""By exact class: a subclass may have changed anything."""

_OPPOSITES = {"cdf": "sf", "logcdf": "logsf", "ppf": "isf"}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}


def define(distribution: Any, inherited: Formulas | None = None, /, **own: Any) -> Formulas:
    """A number stands for a formula that gives it."""
    formulas = {name: x if callable(x) else _constant(x) for name, x in own.items()}
    TABLE[type(distribution)] = entry = (inherited or {}) | formulas
    return entry


def _constant(number: float) -> Formula:
    return lambda *_: number


def from_hazard(cumulative: Formula, inverse: Formula) -> Formulas:
    """The tails and quantiles, from the cumulative hazard `-logsf` and its inverse."""
    return {
        "cdf": lambda z, *shapes: -np.expm1(-cumulative(z, *shapes)),
        "sf": lambda z, *shapes: np.exp(-cumulative(z, *shapes)),
        "logcdf": lambda z, *shapes: log1mexp(-cumulative(z, *shapes)),
        "logsf": lambda z, *shapes: -cumulative(z, *shapes),
        "ppf": lambda q, *shapes: inverse(-np.log1p(-q), *shapes),
        "isf": lambda q, *shapes: inverse(-np.log(q), *shapes),
    }


def swapped(formulas: Formulas) -> Formulas:
    """Each tail and quantile under the name of the other side's."""
    return {_OPPOSITES[name]: f for name, f in formulas.items() if name in _OPPOSITES}


def mapped(
    base: Formulas, to_base: Formula, from_base: Formula, shapes: Formula = lambda *s: s
) -> Formulas:
    """The tails and quantiles of an increasing function of `base`. Swap them if it decreases."""

    def changed(name: str) -> Formula:
        def formula(x: Array, *own: Array) -> Array:
            if name in ("ppf", "isf"):
                return from_base(base[name](x, *shapes(*own)), *own)
            return base[name](to_base(x, *own), *shapes(*own))

        return formula

    return {name: changed(name) for name in base if name in _OPPOSITES}


def mirrored(base: Formulas) -> Formulas:
    """The tails and quantiles of the negated variable."""
    return swapped(mapped(base, lambda z, *_: -z, lambda z, *_: -z))


def symmetric(**left: Formula) -> Formulas:
    return left | mirrored(left)


def special_case(base: Formulas, *shapes: float) -> Formulas:
    """`base`, with fixed shapes."""

    def fixed(formula: Formula) -> Formula:
        return lambda *point: formula(*point, *map(np.float64, shapes))

    return {name: fixed(formula) for name, formula in base.items()}
