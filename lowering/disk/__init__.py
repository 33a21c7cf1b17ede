"""The cache on disk, which keeps machine code for later processes."""

from lowering.disk.entries import cached
from lowering.disk.processor import CORES, processor

__all__ = ["CORES", "cached", "processor"]
