"""Trace a piece of Python, run the program at once, and hand back real arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lowering.runtime.cache import adaptive_executable
from lowering.runtime.device_array import DeviceArray, Storage, StorageBuffer, storage_buffers
from lowering.runtime.executable import Run
from lowering.runtime.transfer import on_host, to_device
from tracer.arrays.base import Method, PythonKind
from tracer.arrays.result_tree import ResultTree
from tracer.arrays.traced import Traced
from tracer.base import trees
from tracer.base.errors import TracingError
from tracer.frontend import dispatch
from tracer.ir import Value
from tracer.recording.trace import Trace, active_scope


def deliver(result_tree: ResultTree, run: Run, on_device: bool) -> Any:
    """The results of a run, in the containers in which the traced function returned them."""
    outputs, checks = run
    if on_device:
        return result_tree.unpack(
            outputs, lambda array, slot: DeviceArray(Storage(array, checks), slot.python_kind)
        )
    for check in checks:
        check.enforce()
    return result_tree.unpack(outputs, lambda array, slot: on_host(array, slot.python_kind))


def refuse_writes_to_captured(trace: Trace) -> None:
    for buffer in storage_buffers(trace):
        written = buffer.contents
        if written is not buffer.original:
            raise TracingError.at_line(
                "the function writes into a DeviceArray that it captured.",
                "Pass the array as an argument, or write into a copy.",
                written.producer.source
                if isinstance(written, Value) and written.producer
                else None,
            )


def _launcher(trace: Trace, results: Sequence[Value], on_device: bool) -> Callable[[], Run]:
    """Collect what the run needs while the trace is open; compile and start it once it is not."""
    region = trace.finish(results)
    inputs = [trace.inputs[parameter] for parameter in region.parameters]
    checks = [v for buffer in storage_buffers(trace) for v in buffer.storage.checks]

    def launch() -> Run:
        if not region.results and not region.has_effects:
            return [], ()
        executable, all_inputs = adaptive_executable(region, inputs, on_device=on_device)
        return executable(all_inputs, checks)

    return launch


def run_now(body: Callable[[], Any], on_device: bool) -> Any:
    """Run `body` as a program of its own, or as part of the one that is being traced."""
    if active_scope():
        return body()
    with Trace() as trace:
        result_tree, values = ResultTree.of(body())
        refuse_writes_to_captured(trace)
        launch = _launcher(trace, values, on_device)
    return deliver(result_tree, launch(), on_device)


def run_eagerly(body: Callable[[], Any], on_device: bool) -> Any:
    """Like `run_now`, but each operation runs at once in NumPy, and nothing is compiled."""
    if active_scope():
        return body()
    with Trace(is_eager=True) as trace:
        result_tree, values = ResultTree.of(body())
        refuse_writes_to_captured(trace)
        for buffer in storage_buffers(trace):
            buffer.storage.settled()
        outputs = [trace.compute(value, "the result") for value in values]
    result = deliver(result_tree, (outputs, ()), on_device=False)
    return to_device(result) if on_device else result


def run_operation(function: Method, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """One NumPy call on device arrays."""
    if function in (operator.getitem, operator.setitem):
        args = (args[0], _with_plain_integers(args[1]), *args[2:])
    given = {id(leaf) for leaf in trees.flatten((args, kwargs))[0]}
    with Trace(warns=False) as trace:
        leaves, structure = trees.flatten(dispatch.call(function, args, kwargs))
        leaves = list(map(_as_device_view, leaves))
        computed = [i for i, x in enumerate(leaves) if _needs_run(x, given)]
        result_tree, values = ResultTree.of([leaves[i] for i in computed])
        written = [b for b in storage_buffers(trace) if b.contents is not b.original]
        launch = _launcher(trace, [*(buffer.read() for buffer in written), *values], True)
    outputs, checks = launch()
    for buffer, array in zip(written, outputs, strict=False):
        buffer.storage.array, buffer.storage.checks = array, checks
    results = deliver(result_tree, (outputs[len(written) :], checks), on_device=True)
    for i, result in zip(computed, results, strict=True):
        leaves[i] = result
    return trees.unflatten(structure, leaves)


def _with_plain_integers(key: Any) -> Any:
    """A view outlives the trace that made it, so its position cannot be a traced value."""
    if isinstance(key, tuple):
        return tuple(map(_with_plain_integers, key))
    is_integer = (
        isinstance(key, DeviceArray)
        and key.python_kind is not PythonKind.ARRAY
        and key.dtype.kind in "iu"
    )
    return int(key) if is_integer else key


def _as_device_view(leaf: Any) -> Any:
    if isinstance(leaf, Traced) and isinstance(leaf.buffer, StorageBuffer):
        return DeviceArray(leaf.buffer.storage, leaf.python_kind, leaf)
    return leaf


def _needs_run(leaf: Any, given: set[int]) -> bool:
    return isinstance(leaf, (Traced, np.ndarray)) and id(leaf) not in given
