"""JAX's callbacks into Python, as host calls."""

from __future__ import annotations

from collections.abc import Sequence

from lowering.reading.callbacks import effectful_callback, pure_callback
from tracer import ops
from tracer.base import dtypes
from tracer.base.dtypes import NDArray
from tracer.ir import Node, Pass, Region, Tensor, Value, build_region
from tracer.recording.trace import current_scope

_TOKEN = Tensor((), dtypes.bool_)


def _has_callback_effects(node: Node) -> bool:
    return any(inner.op is effectful_callback for inner in node.walk())


class CallTheHost(Pass):
    """Copies a region into the trace, with a host call in place of each callback.

    XLA orders calls only by their data. So each callback with effects takes a token from the one
    before it, and loops and branches pass that on.
    """

    def __init__(self, callbacks: Sequence[ops.HostFunction], copies: dict[Value, Value]) -> None:
        super().__init__(copies)
        self._callbacks, self._token = callbacks, ops.constant(False, dtypes.bool_)

    def visit(self, node: Node) -> Sequence[Value]:
        if node.op in (pure_callback, effectful_callback):
            return self._call(node)
        if node.op not in (ops.loop, ops.case) or not _has_callback_effects(node):
            return self.copy(node)
        state = [self._token] * (node.op is ops.loop)
        regions = tuple(self._with_token(region, len(state)) for region in node.regions)
        operands = [*self.copies_of(node.operands), *state]
        *results, self._token = node.op.emit(*operands, regions=regions, **node.attrs)
        return results

    def visit_region(self, owner: Node, region: Region) -> Region:
        """A rule runs at another time, so its callbacks have an order of their own."""
        outer, self._token = self._token, ops.constant(False, dtypes.bool_)
        found, self._token = super().visit_region(owner, region), outer
        return found

    def _with_token(self, region: Region, carried: int) -> Region:
        outer, count = self._token, len(region.parameters)

        def body(*parameters: Value) -> list[Value]:
            self._token = parameters[count] if carried else outer
            return [*self.inline(region, parameters[:count]), self._token]

        found, self._token = build_region(region.parameter_types + [_TOKEN] * carried, body), outer
        return found

    def _call(self, node: Node) -> Sequence[Value]:
        """Even a pure callback is a call with effects: no trace that has one may be reused."""
        callback, is_pure = self._callbacks[node.attrs["index"]], node.op is pure_callback

        def function(token: NDArray, *arrays: NDArray) -> list[NDArray]:
            return [token.copy(), *callback(*arrays)]

        handle = current_scope().trace.inputs.add(ops.handle_for(function))
        token, *results = ops.host_call.emit(
            handle,
            ops.constant(False, dtypes.bool_) if is_pure else self._token,
            *self.copies_of(node.operands),
            types=(_TOKEN, *node.attrs["types"]),
        )
        self._token = self._token if is_pure else token
        return results
