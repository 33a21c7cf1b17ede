"""Local simplifications, a file for each family. Importing one registers it."""

from lowering.passes.rewrites import (
    arithmetic,
    indices,
    loops,
    masks,
    products,
    reductions,
    shapes,
    softmax,
    transposes,
    windows,
)
from lowering.passes.rewrites.registry import REWRITES

__all__ = [
    "REWRITES",
    "arithmetic",
    "indices",
    "loops",
    "masks",
    "products",
    "reductions",
    "shapes",
    "softmax",
    "transposes",
    "windows",
]
