"""SLP vectorisation: in straight-line code on small arrays, like ops become one batched op."""

from lowering.passes.packing.transform import Pack, PackBodies

__all__ = ["Pack", "PackBodies"]
