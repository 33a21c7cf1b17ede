"""Arguments whose memory a compiled function may reuse for its results."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from lowering.runtime.device_array import DeviceArray, is_on_device
from lowering.runtime.signature import Arguments, Dynamic
from tracer.base import trees
from tracer.base.errors import DonationError


def positions_in(donate: Any) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, donate if np.iterable(donate) else [donate]))
    except TypeError:
        raise TypeError(f"donate takes positions of arguments, not {donate!r}") from None


class Donation:
    """A host array is copied for the call anyway, so it is not donated, and stays usable."""

    def __init__(
        self, arguments: Arguments, positions: Sequence[int], written: Sequence[int]
    ) -> None:
        args, _ = trees.unflatten(arguments.structure, range(len(arguments.leaves)))
        if not all(-len(args) <= position < len(args) for position in positions):
            cause = f"donate is {positions}, but the call has {len(args)} positional arguments."
            raise DonationError.at_line(cause, "Pass the donated arguments by position.")
        chosen = set(trees.flatten([args[position] for position in positions])[0])
        dynamic = [i for i, kind in enumerate(arguments.kinds) if isinstance(kind, Dynamic)]
        self._leaves = [i for i in dynamic if i in chosen and is_on_device(arguments.leaves[i])]
        self._lost = [i for i in self._leaves if i not in written]
        self.inputs = tuple(
            map({leaf: i for i, leaf in enumerate(dynamic)}.__getitem__, self._leaves)
        )

    def require_unshared(self, leaves: Sequence[Any], inputs: Sequence[Any]) -> None:
        uses = Counter(map(id, inputs))
        is_view = any(isinstance(leaves[i], DeviceArray) and leaves[i].steps for i in self._leaves)
        if is_view or any(uses[id(inputs[i])] > 1 for i in self.inputs):
            raise DonationError.at_line(
                "a donated array is a view, or the function also gets it in another way.",
                "Donate a copy.",
            )

    def complete(self, leaves: Sequence[Any]) -> None:
        """Also if XLA had no use for a buffer, so that a mistake shows on every platform."""
        for i in self._lost:
            leaf = leaves[i]
            (leaf.storage.mark_donated if isinstance(leaf, DeviceArray) else leaf.delete)()
