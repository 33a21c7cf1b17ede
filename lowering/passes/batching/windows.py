"""Large arrays that a region only reads and writes in windows, such as tapes.

Where control flow diverges, batching masks those windows. To mask the array would copy it.
"""

from __future__ import annotations

from tracer import ops
from tracer.ir import Node, Region, Trait, Value

_FEWEST_ELEMENTS = 64


def _only_reads(node: Node, x: Value) -> bool:
    if node.regions:
        users = (region for region in node.regions if x in region.captures)
        inner = (versions_of(x, region) == [x] and x not in region.results for region in users)
        return x not in node.operands and all(inner)
    return node.op.has(Trait.READ) and x not in node.operands[1:]


def _written(node: Node, x: Value) -> Value | None:
    """The next version of `x`, if `node` does nothing with it but write windows."""
    place = node.inputs.index(x)
    if node.op is ops.loop and place < len(node.operands):
        is_store = _is_kept_in_windows(node.regions[0], place)
    else:
        is_store = node.op is ops.dynamic_update_slice and place == 0
    return node.results[place] if is_store and node.inputs.count(x) == 1 else None


def versions_of(x: Value, region: Region) -> list[Value]:
    """`x` and what each store makes of it. It is empty unless `x` is such an array."""
    versions = [x] if x.size >= _FEWEST_ELEMENTS else []
    for node in region.nodes if versions else ():
        for used in filter(node.inputs.__contains__, versions.copy()):
            if not _only_reads(node, used):
                if used is not versions[-1] or (new := _written(node, used)) is None:
                    return []
                versions.append(new)
    return versions


def _is_kept_in_windows(body: Region, place: int) -> bool:
    versions = versions_of(body.parameters[place], body)
    returned = [i for i, y in enumerate(body.results) if y in versions]
    return returned == [place] and body.results[place] is versions[-1]


def stored_in_windows(body: Region) -> dict[int, list[Value]]:
    """The versions of each such array in a loop's state, by its place.

    Only the body's own stores need a mask: an inner loop makes no trip for a finished item.
    """
    places = [i for i in range(len(body.parameters)) if _is_kept_in_windows(body, i)]
    return {i: versions_of(body.parameters[i], body) for i in places}
