"""Local simplifications, a file for each family. Importing one registers it."""

from lowering.rewrites import arithmetic, products, shapes, windows
from lowering.rewrites.registry import REWRITES

__all__ = ["REWRITES", "arithmetic", "products", "shapes", "windows"]
