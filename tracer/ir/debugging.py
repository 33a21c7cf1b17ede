"""The environment variable that verifies and prints the IR after each pass."""

from __future__ import annotations

import os
import sys

from tracer.base.errors import ConfigurationError
from tracer.ir.graph import Region
from tracer.ir.op import InvalidIR
from tracer.ir.printer import format_region
from tracer.ir.verifier import verify

VARIABLE = "AUTODIFF_DEBUG_IR"


def checked(stage: str, region: Region, before: Region | None = None) -> Region:
    """`region`, which `stage` has just made, from `before` if that is given."""
    setting = os.environ.get(VARIABLE)
    if not setting or setting == "0":
        return region
    if setting not in ("1", "verify"):
        raise ConfigurationError(f"{VARIABLE} must be 0, 1 or verify, not {setting!r}")
    if setting == "1":
        print(f"# IR after {stage}\n{format_region(region)}", file=sys.stderr)
    try:
        # A pass over an inner region may come to use other values from around it.
        verify(region, region.captures if before and before.captures else ())
    except InvalidIR as error:
        raise InvalidIR(f"after {stage}: {error}") from None
    return region
