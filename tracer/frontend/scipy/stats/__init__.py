"""`scipy.stats`. Importing a file registers its rules, or its rows of distributions."""

from tracer.frontend.scipy.stats import (
    association,
    descriptive,
    discrete,
    elementary,
    gaussian,
    incomplete,
    kde,
    methods,
    normal,
    ranks,
    simplex,
)

__all__ = [
    "association",
    "descriptive",
    "discrete",
    "elementary",
    "gaussian",
    "incomplete",
    "kde",
    "methods",
    "normal",
    "ranks",
    "simplex",
]
