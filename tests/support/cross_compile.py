"""A pytest plugin that also compiles each program for an H100, without one: `make test-cuda`.

It finds what XLA's GPU compiler refuses. Nothing runs, so it says nothing about values.
"""

import pytest

from benchmarks import h100
from lowering.runtime.back_ends import Executable
from tracer.ir import Trait


@pytest.fixture(autouse=True)
def also_for_a_gpu(monkeypatch):
    for_this_machine = Executable.__init__

    def for_both(self, optimised, shardings, donated=()):
        for_this_machine(self, optimised, shardings, donated)
        # Only an input can tell JAX the device, and a host call needs a real one.
        if shardings and not any(node.op.has(Trait.HOST) for node in optimised.walk()):
            h100.compiled(optimised, donated)

    monkeypatch.setattr(Executable, "__init__", for_both)
