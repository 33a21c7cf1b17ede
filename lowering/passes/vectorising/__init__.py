"""Loop vectorisation: from a loop whose trips are independent to ops on all of them at once."""

from lowering.passes.vectorising.transform import Plan
from lowering.passes.vectorising.trips import Trips

__all__ = ["Plan", "Trips"]
