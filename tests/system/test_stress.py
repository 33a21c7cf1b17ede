"""Size, repetition, threads and interruptions: a right result or a clear error, and no harm done.

`make stress` runs these ten times as large, through `--scale`.
"""

import gc
import sys
import time
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autodiff as ad
from lowering.runtime import cache
from tests.support.programs import Program
from tests.support.references import assert_same, wave
from tracer.recording import log

pytestmark = pytest.mark.breadth
X = wave(3)


@pytest.fixture(autouse=True)
def still_usable():
    zeros, profile = np.zeros, sys.getprofile()
    yield
    assert np.zeros is zeros and type(np) is type(sys) and sys.getprofile() is profile
    assert ad.config() == type(ad.config())()
    assert_same(ad.gradient(lambda x: np.sum(np.sin(x)), X), (np.cos(X),))


def work_and_memory(run):
    """Python calls stand in for time, which a test cannot trust."""
    calls = [0]
    gc.collect()
    tracemalloc.start()
    sys.setprofile(lambda *_: calls.__setitem__(0, calls[0] + 1))
    try:
        run()
        return np.array([calls[0], tracemalloc.get_traced_memory()[1]])
    finally:
        sys.setprofile(None)
        tracemalloc.stop()


def chain(count):
    def f(x):
        for _ in range(count // 2):
            x = np.sin(x) + 1e-3
        return np.sum(x)

    return f


def test_a_long_trace_has_the_right_gradient(scale):
    count, x, slope = 10_000 * scale, X, np.ones(3)
    for _ in range(count // 2):
        x, slope = np.sin(x) + 1e-3, slope * np.cos(x)
    with warnings.catch_warnings(action="ignore", category=ad.PerformanceWarning):
        np.testing.assert_allclose(ad.grad(chain(count))(X), slope, rtol=1e-9, atol=1e-300)


def test_tracing_the_passes_and_writing_are_linear(scale):
    ad.code_hlo(ad.grad(chain(2)), X)
    small, large = (
        work_and_memory(lambda n=n: ad.code_hlo(ad.grad(chain(n * scale)), X)) for n in (100, 1000)
    )
    assert (large < 12 * small).all()


def test_a_tree_with_many_leaves(scale):
    tree = {f"w{i}": np.full(2, float(i)) for i in range(1000 * scale)}
    with warnings.catch_warnings(action="ignore", category=ad.PerformanceWarning):
        gradients = ad.grad(lambda tree: sum(np.sum(w * w) for w in tree.values()))(tree)
    assert all((gradients[key] == 2 * w).all() for key, w in tree.items())


def test_fresh_lambdas_compile_twice_and_leave_nothing_behind(scale, compiles):
    def calls(count):
        for i in range(count):
            (gradient,) = ad.gradient(lambda x, i=i: np.sum(x * x) * (i + 0.5), X)
            assert gradient[0] == pytest.approx((2 * i + 1) * X[0])
        gc.collect()
        return len(gc.get_objects())

    before = calls(10)
    assert calls(1000 * scale) < before + 200 and compiles() == 2


def test_many_shapes_leave_the_cache_bounded(scale, monkeypatch):
    ad.clear_cache()
    monkeypatch.setattr(cache._executables, "_capacity", 4 * scale)
    for size in range(1, 10 * scale**2):
        assert ad.grad(lambda x: x @ x)(np.ones(size))[-1] == 2
    assert ad.cache_info().size == 4 * scale


def test_eight_threads_keep_their_own_configurations(scale):
    @ad.trace
    def f(x):
        y = np.zeros(3)
        for i in range(3):
            y[i] = np.sqrt(x[i])
        return y[0]

    def work(number):
        options = {"strong_zero": bool(number & 1), "overlay_zygote_calls": bool(number & 2)}
        with ad.with_config(**options, reassociate=bool(number & 4)):
            return [ad.grad(f)(np.array([4.0, 0, 1])) for _ in range(5 * scale)]

    with ThreadPoolExecutor(8) as pool:
        for number, gradients in enumerate(pool.map(work, range(8))):
            assert_same(gradients, [np.array([0.25, 0 if number & 1 else np.nan, 0])] * 5 * scale)


def test_threads_that_take_turns_while_sources_are_parsed():
    def let_others_run(*_):
        time.sleep(1e-4)

    def work(depth):
        if depth % 8:
            return work(depth - 1)
        source = f"def f(x):\n    y = {[*range(depth + 3000)]}\n    return x * len(y)\n"
        return ad.gradient(ad.trace(Program(source, ()).function()), 1.0)[0]

    gc.callbacks.append(let_others_run)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(work, range(0, 36, 9))) == [3000, 3008, 3016, 3024]
    finally:
        gc.callbacks.remove(let_others_run)


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
@pytest.mark.parametrize("transform", [ad.grad, ad.compile, lambda f: ad.grad(ad.trace(f))])
def test_an_exception_in_mid_trace(error, transform):
    def f(x):
        with ad.with_config(strong_zero=False):
            for _ in range(3):
                x[0] += x[1]
                raise error
        return x[0]

    x = X.copy()
    with pytest.raises(error):
        transform(f)(x)
    assert_same(x, X)


def test_a_result_too_large_for_memory():
    huge = ad.compile(lambda x: np.sin(x[:, None, None] + x[:, None] * x))
    x = np.ones(2**16)
    for call in (lambda: huge(x), lambda: ad.block_until_ready(huge(ad.to_device(x)))):
        with pytest.raises(MemoryError, match=r"test_stress\.py"):
            call()


def test_a_source_array_may_change_right_after_a_call(scale):
    f, one = ad.compile(lambda x, y: x * y), ad.to_device(1.0)
    for _ in range(10 * scale):
        x = np.ones(100_000)
        results = f(x, one), ad.to_device(x), ad.gradient(lambda y, x=x: np.sum(x * y), one)[0]
        x[:] = 7
        assert [np.asarray(y).sum() for y in results] == [100_000] * 3


@pytest.mark.parametrize("transform", [lambda f: f, ad.trace], ids=["bare", "under ad.trace"])
def test_a_runaway_trace_stops_and_names_the_loop(transform, scale, monkeypatch):
    monkeypatch.setattr(log, "LONGEST_TRACE", min(log.LONGEST_TRACE, 21_000 * scale**2))

    def f(x):
        history = []
        while history is not None:
            x = np.sin(x)
            history.append(x)

    line = r"(while history|x = np.sin)"
    with (
        warnings.catch_warnings(action="ignore"),
        pytest.raises(ad.TracingError, match=rf"(?s)limit.*{line}"),
    ):
        ad.gradient(transform(f), X)
