"""A loop or branch body with its VJP, and the min-cut choice of the residuals to keep."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

import numpy as np
from scipy.sparse import csgraph, csr_array

from autodiff.engine.activity import active_values
from autodiff.engine.adjoints import Adjoints
from autodiff.engine.reverse import sweep_back
from autodiff.engine.sweeps import Sweep
from lowering.passes import costs
from lowering.passes.optimiser import optimise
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
        adjoints = Adjoints({*variables, *active_values(body, variables, outputs)})
        with Sweep(current()) as builder:
            builder.adopt(body)
            seeds = [(x, builder.parameter(x.type)) for x in (*outputs, *outer)]
            for x, seed in reversed(seeds):
                adjoints.add(x, seed)
            sweep_back(adjoints, body.nodes, len(owner.origin.settings.checkpoints))
            whole = builder.finish([*body.results, *map(adjoints.total, variables)])
        whole = optimise(whole)
        self.parameters = whole.parameters[: len(body.parameters)]
        self._seeds = whole.parameters[len(body.parameters) :]
        self._results = whole.results[: len(body.results)]
        self._adjoints = whole.results[len(body.results) :]
        self._nodes, self.captures = whole.nodes, whole.captures
        late = set(self._seeds)
        self._early: list[Node] = []
        self._needed = set(self._adjoints)
        for node in whole.nodes:
            if late.isdisjoint(node.inputs):
                self._early.append(node)
            else:
                late.update(node.results)
                self._needed.update(node.inputs)
        self._needed -= late

    def forwards(self, arguments: Sequence[Value], kept: Sequence[Value]) -> list[Value]:
        """Emit the body; return its results, then the values to keep."""
        region = Region(self.parameters, self._early, [*self._results, *kept])
        return replay(region.without_dead_code(), arguments)

    def backwards(self, known: dict[Value, Value], seeds: Sequence[Value]) -> list[Value]:
        """Emit the adjoint, recomputing whatever it needs from the `known` values."""
        early = set(self._early)
        adjoint = Region(self._seeds, self._nodes, self._adjoints).without_dead_code(
            known, must_run=lambda node: node.has_effects and node not in early
        )
        return replay(adjoint, seeds, dict(known))

    def cheapest_to_keep(self, sources: Collection[Value], *, counts_time: bool) -> list[Value]:
        """The cheapest residuals from which to compute the adjoint once `sources` are gone.

        They are a minimum cut. Each value is an edge whose capacity is its size. With
        `counts_time`, recomputing an op of the body also cuts an edge, of that op's cost.
        """
        numbers = {x: i for i, x in enumerate(x for x in sources if not isinstance(x, Constant))}
        uncuttable = [(0, _head(i)) for i in numbers.values()]
        weights: dict[tuple[int, int], int] = {}
        primal = set(Region((), self._early, self._results).without_dead_code().nodes)
        for node in self._early:
            if tails := [_head(numbers[x]) + 1 for x in node.inputs if x in numbers]:
                runs_once = node.op.has(Trait.COSTLY) or node.op.has(Trait.OPAQUE)
                for y in node.results:
                    numbers[y] = len(numbers)
                    uncuttable += (
                        (tail, _head(numbers[y])) for tail in ([0] if runs_once else tails)
                    )
                    if counts_time and node in primal:
                        weights[0, _head(numbers[y])] = costs.recomputing_cost(node)
        uncuttable += ((_head(i) + 1, 1) for x, i in numbers.items() if x in self._needed)
        weights |= {
            (_head(i), _head(i) + 1): x.nbytes + _OVERHEAD_BYTES for x, i in numbers.items()
        }
        unit = sum(weights.values()) // (_INFINITE // 2) + 1
        capacities = {edge: -(-cost // unit) for edge, cost in weights.items() if cost}
        late = _sink_side(capacities | dict.fromkeys(uncuttable, _INFINITE), _head(len(numbers)))
        return [x for x, i in numbers.items() if _head(i) not in late and _head(i) + 1 in late]


def _head(number: int) -> int:
    """The vertex where a value's edge begins. The source is vertex 0, and the sink is 1."""
    return 2 * number + 2


def _sink_side(capacities: dict[tuple[int, int], int], size: int) -> set[int]:
    """The sink's side of the minimum cut nearest the sink, which leaves the least to recompute."""
    if not capacities:
        return set()
    tails, heads = np.array(list(capacities), np.int32).T
    graph = csr_array((np.array(list(capacities.values()), np.int32), (tails, heads)), (size, size))
    residual = (graph - csgraph.maximum_flow(graph, 0, 1).flow) > 0
    return set(csgraph.breadth_first_order(residual.T, 1, return_predecessors=False).tolist())
