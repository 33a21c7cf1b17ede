"""SciPy's sparse matrices: a fixed pattern on the host, with traced values.

A traced matrix is a real one whose `data` is a stand-in, so whatever finds, carries or replaces
stand-ins does so here too. Hooks lead its methods to our rules. Each rule first runs the call in
SciPy, on ones or on numbers that name the entries, so that classes, patterns, dtypes and exceptions
are SciPy's own.
"""

from tracer.frontend.scipy.sparse import (
    arithmetic,
    construction,
    indexing,
    products,
    reductions,
    solving,
    wiring,
)

__all__ = ["arithmetic", "construction", "indexing", "products", "reductions", "solving", "wiring"]
