"""StableHLO's ops in terms of ours, a file for each family. Importing one registers it."""

from lowering.reading import (
    collectives,
    composites,
    control,
    custom_calls,
    indexing,
    linear_algebra,
    pointwise,
    reductions,
    shapes,
    sharding,
    sorting,
    windows,
)
from lowering.reading.loading import load

__all__ = [
    "collectives",
    "composites",
    "control",
    "custom_calls",
    "indexing",
    "linear_algebra",
    "load",
    "pointwise",
    "reductions",
    "shapes",
    "sharding",
    "sorting",
    "windows",
]
