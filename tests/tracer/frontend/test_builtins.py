"""Only a call of `max`, `min`, `type` or `isinstance` is redirected, never the name."""

import builtins
import dis
import functools
import sys
import threading
from math import sqrt

import numpy as np
import pytest

import autodiff as ad

X = np.array([1.0, -2.0])
WRAPPERS = [lambda f: f, ad.trace]


def names(pick=max):
    class Meta(type):
        pass

    return [
        *(pick is max, min is builtins.min, type is builtins.type, {max: 1}.get(builtins.max)),
        *(type(float) is type, type[float], Meta.__base__, type("C", (), {}).__module__),
        *(max.__name__, type.__name__, issubclass(Meta, type), "max" in globals()),
    ]


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_built_ins_keep_their_identity_in_every_thread(wrap):
    seen = []

    def f(x):
        thread = threading.Thread(target=lambda: seen.append(names()))
        thread.start()
        thread.join()
        seen.append(names())
        return x.sum()

    ad.gradient(wrap(f), X)
    assert seen == [names()] * 2


SOURCE = """
import functools
def relu(v):
    return max(v, 0.0)
class Clip:
    @property
    def call(self):
        return lambda v: min(relu(v), 0.5)
def f(x):
    assert type(x) is np.ndarray
    return Clip().call(x[0]) + relu(x[1]) + functools.reduce(max, x) + sum(map(min, x, -x))
"""


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_calls_need_no_value_and_no_source(wrap):
    namespace = {"np": np}
    exec(SOURCE, namespace)
    assert ad.compile(wrap(namespace["f"]))(X) == namespace["f"](X)
    assert all(type(key) is str for key in namespace)


def test_a_modules_own_max_is_left_alone():
    namespace = {}
    exec(
        "def f(x):\n    global max\n    max = lambda a, b: a + b\n    return max(x, 1.0)", namespace
    )
    assert ad.compile(namespace["f"])(5.0) == 6


@pytest.mark.skipif(sys.gettrace() is not None, reason="nothing is specialised under a tracer")
def test_the_modules_globals_are_as_quick_as_before():
    namespace = {"N": 1}
    exec("def f(x):\n    return max(x, 0.0)\ndef g():\n    return N", namespace)
    ad.compile(namespace["f"])(1.0)
    for _ in range(100):
        namespace["g"]()
    steps = dis.get_instructions(namespace["g"], adaptive=True)
    assert "LOAD_GLOBAL_MODULE" in [step.opname for step in steps]


def test_numba_compiles_during_a_trace():
    numba = pytest.importorskip("numba")
    kernel = numba.njit(lambda a: max(sqrt(a), min(a, 1.0)))
    assert ad.grad(lambda x: x * kernel(9.0))(1.0) == 3


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_built_in_that_is_called_by_another_name(wrap):
    def f(x, pick=max):
        kind = type
        x = x if kind(x) is np.ndarray else None
        return pick(x[1], 0.0) + {"low": min}["low"](x[1], 0.0) + functools.partial(min, 0.0)(x[1])

    assert ad.compile(wrap(f))(X) == -4
