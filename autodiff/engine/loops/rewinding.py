"""What a loop tapes: the values that its adjoint reads, or those that its writes destroy.

The reverse loop may carry an array too, from its final value, and undo one trip's writes in each
step, as in Tapenade. Whatever the adjoint reads from that array then needs no tape. Nor do
the residuals of an inner loop or a branch, which can run again on the restored array.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence

from autodiff.engine.loops.steps import Step, bytes_of
from autodiff.engine.loops.undo_log import Chain, Logger, log_of, size_of, sparsely_written, undo
from lowering.passes import costs
from tracer import ops
from tracer.ir import Builder, Copies, Node, Pass, Region, Trait, Value, replay


class _Repeat(Pass):
    """Copies an adjoint. Where a loop or a branch runs again, it is only for `residuals`."""

    def __init__(self, copies: Copies, residuals: Container[Value]) -> None:
        super().__init__(copies)
        self._residuals = residuals

    def visit(self, node: Node) -> Sequence[Value]:
        if not (wanted := [y for y in node.results if y in self._residuals]):
            return self.copy(node)
        self.copies.update(zip(wanted, self.inline(_only_for(node, wanted), ()), strict=True))
        return self.copies_of(node.results)


class Taping:
    """A step, and what it must keep if the reverse loop rewinds the arrays at `places`."""

    def __init__(
        self,
        step: Step,
        chains: Mapping[int, Chain],
        counts_time: bool | None,
        residuals: Sequence[Value] = (),
    ) -> None:
        """`residuals` are what it keeps if it rewinds nothing.

        With None for `counts_time` there is no cut, and the whole state is kept.
        """
        self._step, self.places = step, list(chains)
        order = {node: i for i, node in enumerate(step.body.nodes)}
        writes = (write for chain in chains.values() for write in chain)
        self._writes = sorted(writes, key=lambda write: -order[write.node])
        self._finals = [step.body.results[place] for place in chains]
        self._versions = [*self._finals, *(write.before for write in self._writes)]
        self._repeatable = self._worth_repeating(residuals)
        self.kept = step.parameters[1:] if counts_time is None else self._cut(counts_time)

    def _worth_repeating(self, residuals: Sequence[Value]) -> set[Value]:
        """Those of inner loops and branches that read a version, and keep far more than the log."""
        found, logged = set(), size_of(self._writes)
        for node in {x.producer for x in residuals if x.producer and x.producer.regions}:
            own = [y for y in node.results if y in residuals and y not in self._versions]
            size, read = sum(y.size for y in own), set(self._versions).intersection(node.inputs)
            if read and costs.is_small_part(logged, size) and _is_cheap_to_repeat(node, own, read):
                found.update(own)
        return found

    def _cut(self, counts_time: bool) -> list[Value]:
        """A version costs nothing once it is restored, but cannot help to restore itself."""
        step, kept = self._step, list[Value]()
        saved = (x for write in self._writes for x in write.saved)
        sources = [*step.parameters[1:], *saved, *self._versions]

        def keep(needed: Sequence[Value] | None, versions: int) -> None:
            free = {*kept, *self._versions[:versions]}
            kept.extend(
                step.cheapest_to_keep(
                    sources, needed, free, repeatable=self._repeatable, counts_time=counts_time
                )
            )

        if log := log_of(self._writes):
            keep(log, 0)
        for versions, write in enumerate(self._writes, len(self._finals)):
            if write.restored is not None:
                keep(step.needed_for(write.restored), versions)
        keep(None, len(self._versions))
        return kept

    def forwards(self, arguments: Sequence[Value]) -> list[Value]:
        """Emit the body; return its results, then the values to keep."""
        body = self._step.keeping(self.kept)
        logged = Builder().build(
            body.parameter_types, lambda *xs: Logger(self._writes).inline(body, xs)
        )
        return replay(ops.DropDeadState().run(logged), arguments)

    def backwards(
        self, known: Copies, seeds: Sequence[Value], arrays: Sequence[Value]
    ) -> list[Value]:
        """Emit the adjoint; return its results, then `arrays` as they were before the trip."""
        restored = [write.restored for write in self._writes if write.restored is not None]
        given, wanted = {*known, *self._versions}, [*log_of(self._writes), *restored]
        adjoint = self._step.adjoint(given, wanted)
        copier = _Repeat(
            dict(zip(self._finals, arrays, strict=True)) | known, self._repeatable - given
        )
        copier.copies.update(zip(adjoint.parameters, seeds, strict=True))
        first, *later = self._stages(adjoint.nodes, known)
        copier.inline(Region((), first, ()), ())
        for write, nodes in zip(self._writes, later, strict=True):
            if write.before not in known:
                copier.copies[write.before] = undo(write, copier.copies[write.after], copier.copies)
            copier.inline(Region((), nodes, ()), ())
        initial = (self._step.parameters[place] for place in self.places)
        return copier.copies_of([*adjoint.results[: len(seeds)], *initial])

    def _stages(self, nodes: Sequence[Node], known: Copies) -> list[list[Node]]:
        """The nodes that can run after 0, 1, 2... writes are undone.

        Each runs as early as it can, since a read of a version that is gone would force a copy.
        """
        stage_of = {w.before: k for k, w in enumerate(self._writes, 1) if w.before not in known}
        given = {*known, *self._versions}
        stages: list[list[Node]] = [[] for _ in range(len(self._writes) + 1)]
        for node in nodes:
            stage = max((stage_of.get(x, 0) for x in node.inputs), default=0)
            stage_of |= {y: stage for y in node.results if y not in given}
            stages[stage].append(node)
        return stages


def _only_for(node: Node, results: Sequence[Value]) -> Region:
    """A loop or a branch with nothing else in it. The first run has made its checks."""
    return ops.DropDeadState(keeps_effects=False).run(Region((), [node], results))


def _is_cheap_to_repeat(node: Node, residuals: Sequence[Value], arrays: Iterable[Value]) -> bool:
    """If it must write to one of `arrays` again, then it works on a copy."""
    nodes = list(_only_for(node, residuals).walk())
    written = {inner.results[0].type for inner in nodes if inner.op.has(Trait.WRITE)}
    copied = bytes_of(x for x in arrays if x.type in written)
    is_opaque = any(inner.op.has(Trait.OPAQUE) for inner in nodes)
    return not (is_opaque or costs.is_small_part(bytes_of(residuals), copied))


def cheapest_taping(
    step: Step, loop: Node, restorable: Container[Value], *, counts_time: bool
) -> Taping:
    """Rewind each array for which that saves much more tape than a trip writes.

    Its final value must be kept as well, unless a loop around this one finds it `restorable`.
    """

    def is_worth_it(place: int, chain: Chain, saving: int) -> bool:
        final = loop.results[place]
        is_much = costs.is_small_part(max(size_of(chain), 1) * final.dtype.itemsize, saving)
        return is_much and (final in restorable or final.nbytes < saving * loop.attrs["bound"])

    plain = Taping(step, {}, counts_time)
    if not (plain.kept and loop.attrs["bound"]):
        return plain
    candidates = sparsely_written(step.body, step.rewound).items()
    chains = {k: chain for k, chain in candidates if is_worth_it(k, chain, bytes_of(plain.kept))}
    # Start from all of them, since a value may be free only if two arrays are.
    best = Taping(step, chains, counts_time, plain.kept) if chains else plain
    for place, chain in list(chains.items()):
        others = {k: other for k, other in chains.items() if k != place}
        without = Taping(step, others, counts_time, plain.kept) if others else plain
        if not is_worth_it(place, chain, bytes_of(without.kept) - bytes_of(best.kept)):
            best, chains = without, others
    return best
