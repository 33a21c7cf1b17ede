"""Checks for the rules of library functions. They run in NumPy, so that hundreds stay quick."""

import contextlib
import copy
import warnings
from types import FunctionType
from unittest import mock

import numpy as np
import pytest

import autodiff as ad
from lowering.passes.optimiser import optimise
from lowering.runtime.calls import record_call
from lowering.runtime.signature import Arguments
from tests.support.references import assert_same, is_float, wave, weighted
from tracer.frontend import recipes, registry
from tracer.frontend.registry import HOST_CALLS, IMPLEMENTATIONS, METHODS, Implementation
from tracer.ir import Trait, evaluate


@contextlib.contextmanager
def implementations_reached():
    reached, call = set(), Implementation.__call__

    def noting(self, *args):
        reached.add(self)
        return call(self, *args)

    # With the tracer's globals it is not taken for the user's code, which a trial would police.
    hidden = FunctionType(noting.__code__, vars(registry), closure=noting.__closure__)
    recipes._traced_once.cache_clear()  # a call with a recipe skips its implementation
    with mock.patch.object(Implementation, "__call__", hidden):
        yield reached


def registered_by(package):
    """The functions and methods that our modules in `package` implement."""
    entries = (IMPLEMENTATIONS | METHODS).items()
    return {key: x for key, x in entries if x.function.__module__.startswith(package)}


def interpreted(f, *args):
    """As `ad.compile(f)`, with the optimised program run in NumPy.

    If that calls the host, the manual must say so of some function that `f` uses.
    """
    with implementations_reached() as reached:
        recording = record_call(f, Arguments(args, {}))
    region, written = optimise(recording.region), len(recording.written)
    if any(node.op.has(Trait.HOST) for node in region.walk()):
        assert reached & {(IMPLEMENTATIONS | METHODS)[key] for key in HOST_CALLS}, "mark `on_host`"

    def run(*args):
        inputs = [*Arguments(args, {}).inputs, *recording.captured.values()]
        results = evaluate(region, inputs)[written:]
        return recording.results.unpack(results, lambda y, slot: slot.python_kind.given_to(y))

    return run


def check_values(cases, package):
    """Each `(f, *args)` gives the library's value, and together they reach all of `package`."""
    with implementations_reached() as reached:
        for name, (f, *args) in cases.items():
            try:
                assert_same(interpreted(f, *args)(*args), f(*args), 1e-10)
            except Exception as error:
                error.add_note(name)
                raise
    assert [key for key, x in registered_by(package).items() if x not in reached] == []


def check_mistake(f, x):
    """`f` raises what the library raises."""
    with pytest.raises((ValueError, TypeError)) as expected:
        f(x)
    with pytest.raises(expected.type):
        interpreted(f, x)(x)


def _inner(xs, ys):
    return sum(np.sum(np.real(np.conj(x) * y)) for x, y in zip(xs, ys, strict=True))


def check_rule(f, *args, order=2, tolerance=1e-10, slope_tolerance=2e-6, step=1e-5):
    """`f` compiles and gives the library's own value. Along a direction in all of its arguments,
    which are floats, both modes and the second derivative agree with finite differences.
    """
    assert all(map(is_float, args))
    args = [x if isinstance(x, np.ndarray) else np.asarray(x)[()] for x in args]
    direction = [wave(*x.shape, phase=i + 3, dtype=x.dtype)[()] for i, x in enumerate(args)]

    def loss(*xs):
        return weighted(f(*map(copy.copy, xs)))

    def slope(*xs):
        return _inner(ad.gradient(loss, *xs), direction)

    def everything(*xs):
        found = [f(*map(copy.copy, xs)), slope(*xs), ad.pushforward(loss, *xs)(*direction)]
        return [*found, _inner(ad.gradient(slope, *xs), direction)] if order > 1 else found

    def difference(g):
        at = [g(*(x + k * step * t for x, t in zip(args, direction, strict=True))) for k in (1, -1)]
        return (at[0] - at[1]) / (2 * step)

    run = interpreted(everything, *args)
    value, *derivatives = run(*args)
    with warnings.catch_warnings(action="ignore"):
        assert_same(value, f(*copy.deepcopy(args)), tolerance)
        expected = [difference(loss)] * 2
    expected += [difference(lambda *xs: run(*xs)[1])] if order > 1 else []
    np.testing.assert_allclose(derivatives, expected, slope_tolerance, slope_tolerance)
