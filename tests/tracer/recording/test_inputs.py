"""Captured arrays, and numbers that escape through them."""

import asyncio
import math
import tracemalloc

import numpy as np
import pytest

import autodiff as ad
from lowering.runtime.calls import record_call
from lowering.runtime.signature import Arguments
from tests.support.capture import X, agrees
from tests.support.references import check, wave


def test_a_captured_array_is_copied_once_however_it_is_viewed():
    a = wave(1000, 500)

    def f(x):
        for _ in range(20):
            x = a.T @ (a[:] @ x)
        return x

    tracemalloc.start()
    try:
        recording = record_call(f, Arguments((np.ones(500),), {}))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(recording.captured) == 1 and peak < 3 * a.nbytes  # one is never touched


@pytest.mark.parametrize("size", [3, 300])
def test_a_change_between_two_uses_is_seen(size):
    def f(x):
        a = wave(size, size)
        before = a.T[:, :3] @ x
        a[-1, 0] = a[0, -1] = 7
        return before + a.T[:, :3] @ x + a[::-1, 2::-1] @ x

    check(f, X)


def keyed_by_the_float():
    memo = {1.0: math.sin(1.0)}

    def f(x):
        t = float(x[0])
        return memo.setdefault(t, math.sin(t)) * x[1]

    return f


def remembers_the_last_argument():
    class Last:
        def __init__(self):
            self.t, self.y = 1.0, math.sin(1.0)

    last = Last()

    def f(x):
        t = float(x[0])
        if t != last.t:
            last.t, last.y = t, math.sin(t)
        return last.y * x[1]

    return f


def stores_it(store):
    k = np.array([1.0, 2.0, 1.0])

    def f(x):
        before = k @ x
        first = float(x[0])
        store(k, first)
        return before + k @ x

    return f


def stores_a_multiple():
    k = np.full(3, 2.0)

    def f(x):
        before = k @ x
        first = float(x[0])
        k[0] = 2 * first
        return before + k @ x

    return f


@pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")
@pytest.mark.parametrize("wrap", [lambda f: f, ad.trace])
@pytest.mark.parametrize(
    "make",
    [
        *(keyed_by_the_float, remembers_the_last_argument, stores_a_multiple),
        lambda: stores_it(lambda k, t: k.__setitem__(0, t)),
        lambda: stores_it(lambda k, t: k[:1].fill(t)),
    ],
)
def test_a_float_cannot_come_back_unnoticed(make, wrap):
    with pytest.raises(ad.TracingError, match="derivative is lost"):
        ad.grad(wrap(make()))(X)


@pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")
def test_logging_a_float_between_uses_of_an_array_is_harmless():
    def make():
        a, log, options = wave(3, 3), [], {"rate": 0.1}

        def f(x):
            for _ in range(2):
                x = x - options["rate"] * (a @ x)
                log.append(float(x @ x))
            return x @ x

        return f, lambda: log

    agrees(make, ad.value_and_grad, times=2)


def test_a_task_made_during_a_trace_does_not_inherit_it():
    async def later():
        return ad.grad(np.sin)(0.0), type(np.zeros(2))

    async def main():
        tasks = []
        ad.gradient(lambda x: tasks.append(asyncio.ensure_future(later())) or x, 1.0)
        return await tasks[0]

    assert asyncio.run(main()) == (1, np.ndarray)
