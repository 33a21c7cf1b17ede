"""A loop or branch body with its VJP, and the min-cut choice of the residuals to keep."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

import numpy as np

from autodiff.engine.activity import active_values
from autodiff.engine.adjoints import Adjoints
from autodiff.engine.loops.undo_log import sparsely_written
from autodiff.engine.reverse import sweep_back
from autodiff.engine.sweeps import Sweep
from lowering.passes import costs
from lowering.passes.optimiser import optimise
from tracer import ops
from tracer.ir import Constant, Node, Region, Trait, Value, current, replay

_OVERHEAD_BYTES = 16  # for each value kept, so that fewer of them win a tie
_INFINITE = 2**30


def bytes_of(values: Iterable[Value]) -> int:
    return sum(value.nbytes for value in values)


class Step:
    """A body followed by its adjoint.

    The adjoint takes a seed for each `seeded` result, then the sum so far for each of the captured
    `outer` values. It returns the adjoint of each `varied` parameter, then the new sums.
    """

    def __init__(
        self,
        owner: Node,
        body: Region,
        varied: Sequence[int],
        seeded: Sequence[int],
        outer: Sequence[Value],
    ) -> None:
        variables = [*(body.parameters[i] for i in varied), *outer]
        outputs = [body.results[i] for i in seeded]
        chains = sparsely_written(body, {}).values() if owner.op is ops.loop else ()
        restorable = {x for chain in chains for write in chain for x in (write.before, write.after)}
        adjoints = Adjoints({*variables, *active_values(body, variables, outputs)}, restorable)
        with Sweep(current()) as builder:
            builder.adopt(body)
            seeds = [(x, builder.parameter(x.type)) for x in (*outputs, *outer)]
            for x, seed in reversed(seeds):
                adjoints.add(x, seed)
            sweep_back(adjoints, body.nodes, len(owner.origin.settings.checkpoints))
            rewound = [x for after, pair in adjoints.rewound.items() for x in (after, *pair)]
            whole = builder.finish([*body.results, *map(adjoints.total, variables), *rewound])
        whole = optimise(whole)
        self.parameters = whole.parameters[: len(body.parameters)]
        self._seeds = whole.parameters[len(body.parameters) :]
        found = iter(whole.results)
        self._results = [next(found) for _ in body.results]
        self._adjoints = [next(found) for _ in variables]
        self.rewound = {next(found): (next(found), next(found)) for _ in adjoints.rewound}
        self._nodes, self.captures = whole.nodes, whole.captures
        late = set(self._seeds)
        self._early: list[Node] = []
        self._late: list[Node] = []
        for node in whole.nodes:
            if late.isdisjoint(node.inputs):
                self._early.append(node)
            else:
                late.update(node.results)
                self._late.append(node)
        self.body = Region(self.parameters, self._early, self._results).without_dead_code()

    def keeping(self, kept: Sequence[Value]) -> Region:
        """The body, which also returns `kept`."""
        return Region(self.parameters, self._early, [*self._results, *kept]).without_dead_code()

    def adjoint(self, given: Container[Value], wanted: Sequence[Value] = ()) -> Region:
        """The adjoint, and then `wanted`. It recomputes what it needs from the `given` values."""
        early = set(self._early)
        return Region(self._seeds, self._nodes, [*self._adjoints, *wanted]).without_dead_code(
            given, must_run=lambda node: node.has_effects and node not in early
        )

    def backwards(self, known: dict[Value, Value], seeds: Sequence[Value]) -> list[Value]:
        return replay(self.adjoint(known), seeds, dict(known))

    def needed_for(self, x: Value) -> Sequence[Value]:
        """The values of the body that the adjoint uses on its way to `x`."""
        return Region(self._seeds, self._late, [x]).only_for_results().captures

    def cheapest_to_keep(
        self,
        sources: Iterable[Value],
        needed: Iterable[Value] | None = None,
        free: Container[Value] = (),
        *,
        repeatable: Container[Value] = (),
        counts_time: bool,
    ) -> list[Value]:
        """The cheapest residuals that give the `needed` values once all but the `free` `sources`
        are gone. By default, those are the ones that the adjoint needs.

        They are a minimum cut. Each value is an edge whose capacity is its size. With
        `counts_time`, recomputing an op of the body also cuts an edge, of that op's cost. A
        costly op runs again only for its `repeatable` results.
        """
        if needed is None:
            needed = Region(self._seeds, self._late, self._adjoints).captures
        variables = dict.fromkeys(x for x in sources if not isinstance(x, Constant))
        numbers = {x: i for i, x in enumerate(variables)}
        uncuttable = [(0, _head(i)) for i in numbers.values()]
        weights: dict[tuple[int, int], int] = {}
        primal = set(self.body.nodes)
        for node in self._early:
            if tails := [_head(numbers[x]) + 1 for x in node.inputs if x in numbers]:
                runs_once = node.op.has(Trait.COSTLY) or node.op.has(Trait.OPAQUE)
                for y in (y for y in node.results if y not in variables):
                    numbers[y] = len(numbers)
                    starts = [0] if runs_once and y not in repeatable else tails
                    uncuttable += ((tail, _head(numbers[y])) for tail in starts)
                    if counts_time and node in primal:
                        weights[0, _head(numbers[y])] = costs.recomputing_cost(node)
        uncuttable += ((_head(numbers[x]) + 1, 1) for x in needed if x in numbers)
        priced = {x: _head(i) for x, i in numbers.items() if x not in free}
        weights |= {(head, head + 1): x.nbytes + _OVERHEAD_BYTES for x, head in priced.items()}
        unit = sum(weights.values()) // (_INFINITE // 2) + 1
        capacities = {edge: -(-cost // unit) for edge, cost in weights.items() if cost}
        late = _sink_side(capacities | dict.fromkeys(uncuttable, _INFINITE), _head(len(numbers)))
        return [x for x, head in priced.items() if head not in late and head + 1 in late]


def _head(number: int) -> int:
    """The vertex where a value's edge begins. The source is vertex 0, and the sink is 1."""
    return 2 * number + 2


def _sink_side(capacities: dict[tuple[int, int], int], size: int) -> set[int]:
    """The sink's side of the minimum cut nearest the sink, which leaves the least to recompute."""
    if not capacities:
        return set()
    from scipy.sparse import csgraph, csr_array  # noqa: PLC0415  (its hooks cost each trace)

    tails, heads = np.array(list(capacities), np.int32).T
    graph = csr_array((np.array(list(capacities.values()), np.int32), (tails, heads)), (size, size))
    residual = (graph - csgraph.maximum_flow(graph, 0, 1).flow) > 0
    return set(csgraph.breadth_first_order(residual.T, 1, return_predecessors=False).tolist())
