"""StableHLO's ops in terms of ours, a file for each family. Importing one registers it."""

from lowering.reading import (
    bits,
    callbacks,
    collectives,
    composites,
    control,
    custom_calls,
    host_routines,
    indexing,
    linear_algebra,
    pointwise,
    ragged,
    reductions,
    shapes,
    sharding,
    sorting,
    windows,
)
from lowering.reading.loading import load

__all__ = [
    "bits",
    "callbacks",
    "collectives",
    "composites",
    "control",
    "custom_calls",
    "host_routines",
    "indexing",
    "linear_algebra",
    "load",
    "pointwise",
    "ragged",
    "reductions",
    "shapes",
    "sharding",
    "sorting",
    "windows",
]
