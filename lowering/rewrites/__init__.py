"""Local simplifications, a file for each family. Importing one registers it."""

from lowering.rewrites import arithmetic, shapes, windows
from lowering.rewrites.registry import REWRITES

__all__ = ["REWRITES", "arithmetic", "shapes", "windows"]
