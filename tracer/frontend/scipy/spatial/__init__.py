"""`scipy.spatial`: distances, neighbours and rotations. Importing a file registers it."""

from tracer.frontend.scipy.spatial import distance, neighbours, rotation

__all__ = ["distance", "neighbours", "rotation"]
