"""Each kind of state that a function can read is guarded, and each effect is noticed."""

import builtins
import contextlib
import copy
import datetime
import functools
import io
import itertools
import logging
import mmap
import os
import random
import sys
import time
import types
import warnings
import weakref
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import interpolate, sparse, spatial, stats

import autodiff as ad
from lowering.runtime import back_ends
from tests.support import changing_programs, python_programs
from tests.support.reuse import is_reused
from tracer.guards import pages
from tracer.guards.observer import TOO_COSTLY, Observer

X = np.array([0.3, 0.7, 1.1])


@pytest.fixture(autouse=True)
def in_numpy():
    """These tests are about Python, and need no XLA."""
    ad.clear_cache()
    with mock.patch.object(back_ends, "_is_better_interpreted", mock.Mock(return_value=True)):
        yield
    ad.clear_cache()


def value_of(f):
    return ad.withgradient(f, X).val


def assert_seen(f, *changes):
    for change in changes:
        assert is_reused(lambda: value_of(f))
        before = f(X)
        change()
        assert f(X) != before
        assert value_of(f) == pytest.approx(f(X), rel=1e-12)


@pytest.mark.parametrize("read", changing_programs.READS)
def test_each_read_is_reused_until_it_changes(read):
    source = f"def f(x, host):\n    return np.sin({read} + x[0])"
    for change in changing_programs.READS[read]:
        with changing_programs.worlds(source) as pair:
            assert any(pair.compare(python_programs.X) for _ in range(4)), "it is never reused"
            pair.change(change.format(0.8125))
            assert pair.compare(python_programs.X) is not None


def test_state_that_is_not_read_may_change():
    class Model:
        def loss(self, x):
            if self.is_timed:
                self.file.write(f"{time.time()}")
            return self.options["scale"] * np.sum(x)

    model = Model()
    model.is_timed, model.file, model.history = False, io.StringIO(), []
    model.options = {"scale": 2.0, "steps": itertools.count(), "last": 0}

    def step():
        model.history.append(value_of(model.loss))
        model.options["last"] += 1

    assert is_reused(step)


def test_libraries_objects():
    spline = interpolate.CubicSpline(X, X**2)
    assert_seen(lambda x: spline(x * 0.9).sum(), lambda: spline.c.__imul__(2))
    matrix = sparse.eye_array(3, format="csr")
    assert_seen(
        lambda x: (matrix @ x) @ x, lambda: matrix.data.__imul__(2), lambda: matrix.indices.fill(0)
    )
    frozen = stats.norm(loc=0.5)
    assert_seen(lambda x: frozen.logpdf(x).sum(), lambda: frozen.kwds.update(loc=2.0))
    table = pd.DataFrame({"a": X, "b": 2 * X})
    assert_seen(
        lambda x: table["a"].to_numpy() @ x,
        lambda: table.loc.__setitem__((1, "a"), 5.0),
        lambda: setattr(table, "columns", ["b", "a"]),
    )
    trees = [spatial.KDTree(X[:, None])]
    assert_seen(
        lambda x: x[0] * trees[0].query([0.0])[0], lambda: trees.insert(0, spatial.KDTree([[4.0]]))
    )


def test_patches_of_libraries_and_of_the_process(monkeypatch):
    assert_seen(lambda x: np.cbrt(x).sum(), lambda: monkeypatch.setattr(np, "cbrt", np.sqrt))
    assert_seen(lambda x: x[0] * ord("a"), lambda: monkeypatch.setattr(builtins, "ord", len))
    assert_seen(
        lambda x: x[0] * len(os.getenv("SCALE", "a")), lambda: monkeypatch.setenv("SCALE", "ab")
    )
    line = np.poly1d([1.0, 2.0])
    patch = np.poly1d, "deriv", lambda self: self
    assert_seen(lambda x: x[0] * line.deriv()(3.0), lambda: monkeypatch.setattr(*patch))


def test_a_librarys_settings():
    a, b = (xr.DataArray([1.0, 2.0], {"t": t}) for t in ([0, 1], [1, 2]))
    with contextlib.ExitStack() as stack:
        outer = functools.partial(xr.set_options, arithmetic_join="outer")
        assert_seen(lambda x: x[0] * (a + b).size, lambda: stack.enter_context(outer()))
        short = np.printoptions(precision=2)
        assert_seen(lambda x: x[0] * len(str(X / 7)), lambda: stack.enter_context(short))
    assert_seen(
        lambda x: x[0] * (1 + logging.getLogger("footprints").level),
        lambda: logging.getLogger("footprints").setLevel(5),
    )


def test_a_table_that_can_no_longer_be_pickled():
    table = pd.DataFrame({"a": X})
    assert is_reused(lambda: value_of(lambda x: table["a"].to_numpy() @ x))
    table.attrs["model"] = lambda z: z
    assert value_of(lambda x: table["a"].to_numpy() @ x) == pytest.approx(X @ X)


def test_a_distribution_that_is_frozen_inside_and_an_untouched_array():
    zeros = np.zeros(2**22)
    assert is_reused(lambda: value_of(lambda x: stats.norm(x[0], 2).logpdf(X).sum() + zeros[0]))


def test_an_import_inside_the_function(monkeypatch):
    def f(x):
        from string import digits

        return x[0] * len(digits)

    assert_seen(f, lambda: monkeypatch.setattr(sys.modules["string"], "digits", "01"))


def test_numpys_error_state_and_the_warning_filters():
    def f(x):
        return x[0] + np.isinf(np.log(np.zeros(1)))[0]

    with np.errstate(divide="ignore"):
        assert is_reused(lambda: value_of(f))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        value_of(f)
    with warnings.catch_warnings(action="ignore"):
        assert is_reused(lambda: value_of(f))
    with pytest.warns(RuntimeWarning) as caught:
        for _ in range(4):
            value_of(f)
    assert len(caught) == 4


def test_a_table_by_identity():
    class Key:
        pass

    keys = [Key(), Key()]
    table = {id(key): float(i + 1) for i, key in enumerate(keys)}
    assert_seen(lambda x: x[0] * table[id(keys[0])], keys.reverse)


GENERATOR, CLOCKS = np.random.default_rng(0), pd.Series({"wall": time.time})
HOLDER = types.SimpleNamespace(row=np.zeros(2))
SOURCELESS = eval("lambda: print('a')")
IMPURE = {
    "clock": lambda x, path: time.perf_counter(),
    "date": lambda x, path: datetime.datetime.now().microsecond,
    "timestamp": lambda x, path: pd.Timestamp("now").value,
    "file": lambda x, path: len(open(path).read()),  # noqa: SIM115
    "loadtxt": lambda x, path: np.loadtxt(path),
    "fromfile": lambda x, path: np.fromfile(path, sep=" "),
    "csv": lambda x, path: pd.read_csv(path).size,
    "tofile": lambda x, path: np.ones(1).tofile(path, sep=" "),
    "entropy": lambda x, path: np.random.default_rng().random(),
    "system entropy": lambda x, path: random.SystemRandom().random(),
    "library's draws": lambda x, path: stats.norm.rvs(),
    "shuffle": lambda x, path: np.random.shuffle([1, 2, 3]),
    "copied generator": lambda x, path: copy.deepcopy(GENERATOR).random(),
    "equal object": lambda x, path: setattr(HOLDER, "row", np.zeros(2)),
    "clock in a table": lambda x, path: CLOCKS["wall"](),
    "library's output": lambda x, path: pd.Series([1.0]).info(),
    "compiled": lambda x, path: os.getpid(),
    "print, with no source": lambda x, path: SOURCELESS(),
    "print, passed on": lambda x, path: list(map(print, "a")),
    "print, under vmap": lambda x, path: ad.vmap(lambda z: print("a") or z)(x),
    "host call": lambda x, path: ad.host_call(lambda: time.time(), like=0.0),
    "logger's level": lambda x, path: logging.getLogger("some").setLevel(10),
}


@pytest.mark.parametrize("name", IMPURE)
def test_what_rules_out_reuse(name, tmp_path):
    (path := tmp_path / "number").write_text("1.5\n")
    effect, path = IMPURE[name], str(path)
    assert not is_reused(lambda: value_of(lambda x: (effect(x, path), x[0])[1]))


def test_an_older_iterator_is_consumed_in_each_call():
    numbers = iter(range(1, 100))
    assert [value_of(lambda x: x[0] * next(numbers)) for _ in range(5)] == [
        X[0] * n for n in range(1, 6)
    ]


def test_a_tracer_sees_every_call_and_stays_in_place():
    def f(x):
        return np.sum(x)

    tracer = mock.Mock(return_value=None)
    sys.settrace(tracer)
    try:
        for _ in range(3):
            value_of(f)
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(None)
    assert sum(call.args[0].f_code.co_name == "f" for call in tracer.call_args_list) == 3


def test_a_guard_keeps_nothing_alive():
    class Model:
        def loss(self, x):
            return self.small @ x + self.large[:3] @ x

    model = Model()
    model.small, model.large = np.ones(3), np.ones(2**18)
    assert is_reused(functools.partial(value_of, model.loss))
    model.small.resize(4)  # which NumPy refuses while there is any other reference, even a weak one
    model.large.resize(4)
    gone = [weakref.ref(x) for x in (model, model.small, model.large)]
    del model
    assert not any(x() is not None for x in gone)


@pytest.mark.parametrize("can_watch", [True, False])
def test_each_write_into_a_large_array_is_seen(can_watch, tmp_path, monkeypatch):
    if not can_watch:
        monkeypatch.setattr(pages, "can_watch", lambda: False)
    arrays = [np.ones(2**17 + 77)]
    (path := tmp_path / "bytes").write_bytes(np.float64(9).tobytes())

    def by_the_kernel():
        with path.open("rb", buffering=0) as file:
            file.readinto(arrays[0][70_001:70_002])

    def in_the_same_memory():
        arrays.clear()
        arrays.append(np.zeros(2**17 + 77))

    def f(x):
        return x[0] * (1 + arrays[0].sum())

    def other(x):
        return x[1] * arrays[0].sum()

    def seen_first_by_another():
        arrays[0][5000] = 7
        assert is_reused(lambda: value_of(other))

    writes = [lambda i=i: arrays[0].__setitem__(i, 3.0) for i in (0, 600, 40_003, -1)]
    assert_seen(f, *writes, by_the_kernel, seen_first_by_another, in_the_same_memory)


def test_memory_that_others_can_write_is_compared(tmp_path):
    (path := tmp_path / "shared").write_bytes(np.ones(2**17).tobytes())
    with path.open("r+b", buffering=0) as file:
        array = np.frombuffer(mmap.mmap(file.fileno(), 0))
        assert_seen(lambda x: x[0] * array.sum(), lambda: os.pwrite(file.fileno(), bytes(8), 8008))


def test_a_guard_that_would_cost_more_than_the_run_is_not_made():
    records = [{"weight": float(n)} for n in range(100_000)]

    def f():
        return records[5]["weight"]

    with Observer((f, ()), allowance=1e-3) as observer:
        f()
    assert observer.obstacle is TOO_COSTLY and len(observer.reads.all) < 100
