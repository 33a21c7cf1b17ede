"""What a function keeps is real, and right, once the call has returned."""

import collections
import dataclasses
import functools
import gc
import threading
import types
import weakref

import numpy as np
import pytest

import autodiff as ad
from tests.support.capture import X, agrees
from tests.support.references import assert_same

CALLS = {
    "bare": ad.value_and_grad,
    "traced": lambda f: ad.value_and_grad(ad.trace(f)),
    "eager": lambda f: ad.with_config(overlay_zygote_calls=False)(ad.value_and_grad(f)),
    "compiled": lambda f: ad.compile(ad.value_and_grad(f)),
}


def cached_grid(maxsize=128):
    grid = functools.lru_cache(maxsize)(lambda n: (np.linspace(0, 1, n), np.ones(n)))

    def f(x):
        points, weights = grid(3)
        copy = points.copy()
        copy[0] = x[0]
        return weights.dot(copy * x)

    return f, lambda: (grid(3), grid.cache_info().misses)


def unbounded_cache():
    return cached_grid(None)


def cached_workspace():
    workspace = functools.lru_cache(lambda n: np.zeros(n))

    def f(x):
        workspace(3)[:] = x**2
        return workspace(3).sum()

    return f, lambda: workspace(3)


def lazy_workspace():
    kept = {}

    def f(x):
        kept.setdefault("sum", np.zeros(3))[:] += x**2
        return kept["sum"].sum()

    return f, lambda: kept


def workspace_with_a_view():
    class Model:
        scratch = None

        def energy(self, x):
            if self.scratch is None:
                self.scratch = np.zeros(4)
                self.inside = self.scratch[1:]
            self.inside += x**2
            return self.scratch.sum()

    model = Model()
    return model.energy, lambda: (model.scratch, model.inside, model.inside.base is model.scratch)


def layer_that_keeps_its_input():
    @dataclasses.dataclass(slots=True)
    class Layer:
        seen: object = None
        total: float = 0.0
        size: int | None = None

        def __call__(self, x):
            self.size = self.size or len(x)
            self.seen, self.total = {"input": x, "double": 2 * x}, self.total + x @ x
            return self.seen["double"] @ np.ones(self.size) + self.total

    layer = Layer()
    return layer, lambda: layer


def running_state():
    level = 0.5

    def f(x):
        nonlocal level
        level = np.sin(level + x[0])
        return level * x[1]

    return f, lambda: level


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize(
    "make",
    [cached_grid, unbounded_cache, lazy_workspace, layer_that_keeps_its_input, running_state],
)
def test_each_call_leaves_what_python_would(make, call):
    agrees(make, call, times=3)


def logs():
    history, latest = [], collections.deque(maxlen=2)

    def f(x):
        loss = np.sum(x**2)
        history.append((loss, loss.item(), x[::2]))
        latest.append(loss > 3)
        return loss

    return f, lambda: (history, list(latest))


def counts_its_calls():
    own = collections.OrderedDict(calls=0)

    def f(x):
        own["calls"] += 1
        own["last"] = x * own["calls"]
        return own["last"].sum()

    return f, lambda: dict(own)


@pytest.mark.parametrize("make", [logs, cached_workspace, workspace_with_a_view, counts_its_calls])
def test_what_compile_cannot_replay_is_traced_again(make):
    agrees(make, ad.value_and_grad, times=3)
    with pytest.warns(ad.PerformanceWarning, match="traced again in each call") as caught:
        agrees(make, CALLS["compiled"], times=3)
    assert len(caught) == 1


def test_captured_state_costs_no_trace_for_each_call(compiles):
    f, _ = layer_that_keeps_its_input()
    compiled = ad.compile(f)
    assert [compiled(X) for _ in range(6)] == [12 + 14 * n for n in range(1, 7)]
    assert compiles() == 2


def test_state_that_is_replaced_between_calls():
    own = types.SimpleNamespace(state={"u": 0.0})

    @ad.compile
    def step(x):
        own.state["u"] += x

    for _ in range(2):
        own.state = {"u": 0.0}
        step(1.0), step(1.0), step(1.0)
        assert own.state == {"u": 3.0}


@pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")
def test_a_compiled_memo_of_its_last_argument():
    own = types.SimpleNamespace(x=None)

    @ad.compile
    def f(x):
        if own.x is None or not np.array_equal(x, own.x):
            own.x, own.y = x.copy(), x.sum()
        return own.y

    assert [f(X), f(X), f(2 * X)] == [6, 6, 12]


def test_a_pullback_on_the_host_keeps_ndarrays():
    local = threading.local()
    ad.pullback(lambda x: setattr(local, "y", 2 * x) or x, X)
    assert type(local.y) is np.ndarray


def test_an_object_among_the_results_holds_real_arrays():
    _, report = ad.withgradient(lambda x: (x.sum(), types.SimpleNamespace(y=2 * x)), X).val
    assert_same(report.y, 2 * X)


def test_what_an_inner_derivative_keeps_is_differentiated_by_the_outer():
    def f(x):
        kept = {}
        slope = ad.grad(lambda y: kept.setdefault("cube", y**3))(x)
        return slope + kept["cube"]

    assert ad.grad(f)(2.0) == 6 * 2 + 3 * 4


def test_on_a_device_only_a_workspace_comes_to_the_host():
    kept = {}

    def f(x):
        kept["computed"], kept["work"] = 2 * x, np.zeros(3)
        kept["work"][:] = x
        return x.sum()

    ad.gradient(f, ad.to_device(X))
    assert [type(x) for x in kept.values()] == [ad.DeviceArray, np.ndarray]
    assert_same(ad.to_host(kept), {"computed": 2 * X, "work": X})


def test_an_error_loses_no_array():
    f, state = workspace_with_a_view()
    ad.gradient(f, X)
    before = state()[0]
    with pytest.raises(ZeroDivisionError):
        ad.gradient(lambda x: f(x) + 1 / 0, X)
    assert state()[0] is before and before.sum() == 14


def test_a_view_made_between_calls_never_misses_a_write():
    f, state = workspace_with_a_view()
    ad.gradient(f, X)
    view = state()[0][:2]
    value, gradient = ad.value_and_grad(lambda x: f(x) + view.sum())(X)
    assert_same((value, gradient), (2 * X @ X + 2 * X[0] ** 2, 2 * X + [2 * X[0], 0, 0]))
    assert view[1] == 2 * X[0] ** 2 and view.base is state()[0]


def test_a_compiled_method_keeps_no_object_alive():
    class Model:
        level = 1.0

        @ad.compile
        def step(self, x):
            self.level = self.level * x

    model = Model()
    model.step(2.0), model.step(2.0)
    assert model.level == 4
    reference, model = weakref.ref(model), None
    gc.collect()
    assert reference() is None
