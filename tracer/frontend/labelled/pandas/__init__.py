"""Stand-ins for `Series` and `DataFrame`.

Each rule first runs the call in pandas, on a *sketch*: the real object with dummies for its traced
values. So labels, names, dtypes and exceptions are pandas' own, and only the numbers are ours.
"""

from tracer.frontend.labelled.pandas import (
    arithmetic,
    grouping,
    reductions,
    stores,
    structure,
    wiring,
)

__all__ = ["arithmetic", "grouping", "reductions", "stores", "structure", "wiring"]
