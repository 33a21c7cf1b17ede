"""A call that copies a recipe must do what the usual route does, in far fewer steps."""

import itertools
import sys

import numpy as np
import pytest

import autodiff as ad
from lowering.runtime.calls import record_call
from lowering.runtime.inspection import traced_region
from lowering.runtime.signature import Arguments
from tests.support.references import wave
from tracer.arrays.traced import Traced
from tracer.base.errors import refusals_ignored
from tracer.frontend import dispatch, recipes
from tracer.ir import evaluate

MATRIX = wave(3, 3)
ARGUMENTS = wave(3, 3, phase=1), wave(3, dtype=np.float32), np.arange(3, dtype=np.int8), 0.25
OPTIONS = [((), {}), ((0,), {}), ((), {"axis": -1, "keepdims": True}), ((), {"axis": 5})]
SOME_UFUNCS = [np.add, np.power, np.less, np.maximum, np.ldexp, np.sin, np.positive, np.isfinite]
FUNCTIONS = [f for f in recipes.OPERAND_COUNTS if f is np.matmul or type(f) is not np.ufunc]


def operands(matrix, single, short, number):
    traced = [matrix, matrix.T, matrix[::-1, 1], single, short, single > 0, matrix[0, 0], number]
    return [*traced, MATRIX.T, np.float32(2), 0.5, 300, None, [single, single], (number, 1, 0.5)]


def outcomes(function, count):
    """For each choice of arguments, the error, or the result with its class and memory order."""
    found = []
    options = OPTIONS if count == 1 and type(function) is not np.ufunc else OPTIONS[:1]

    @refusals_ignored()
    def calls(*arguments):
        choices = list(itertools.product(operands(*arguments), repeat=count))
        results = []
        for chosen in choices[:: 13 if count == 3 else 1]:
            if not any(isinstance(x, Traced) or type(x) in (list, tuple) for x in chosen):
                continue
            for args, kwargs in options:
                try:
                    y = dispatch.call(function, (*chosen, *args), kwargs)
                except (
                    AttributeError,
                    TypeError,
                    ValueError,
                    OverflowError,
                    ad.TracingError,
                ) as error:
                    found.append((type(error), str(error)))
                else:
                    found.append((y.__class__, getattr(y, "order", None)))
                    results += [] if type(y) is tuple else [y]  # as `np.where` may give
        return results

    with ad.with_config(auto_trace=False):
        region = traced_region(calls, ARGUMENTS)
    return found, evaluate(region.only_for_results(), ARGUMENTS)


@pytest.mark.parametrize("function", [*SOME_UFUNCS, *FUNCTIONS], ids=lambda f: f.__name__)
def test_a_recipe_does_what_the_usual_route_does(function, monkeypatch):
    count = recipes.OPERAND_COUNTS[function]
    kinds, values = outcomes(function, count)
    monkeypatch.setattr(recipes, "OPERAND_COUNTS", {})
    usual_kinds, usual_values = outcomes(function, count)
    assert kinds == usual_kinds
    for value, usual in zip(values, usual_values, strict=True):
        np.testing.assert_array_equal(value, usual, strict=True)


def test_each_copy_has_its_own_numbers_and_line():
    def f(x):
        a = x * 101.0
        b = x * 2.0
        a += b
        return a

    region = traced_region(f, (np.ones(2),))
    lines = [node.source.line - f.__code__.co_firstlineno for node in region.nodes]
    assert lines == [1, 1, 2, 2, 3]
    np.testing.assert_array_equal(evaluate(region, [np.ones(2)])[0], [103, 103])


def test_the_first_trace_has_the_structure_of_later_ones(compiles):
    recipes._traced_once.cache_clear()
    with ad.with_config(reuse_traces=False):
        for _ in range(2):
            ad.gradient(lambda x: np.mean(MATRIX @ x[::-1] * 2 + x[0]), np.ones(3))
    assert compiles() == 1


def step(x):
    """Ten operations."""
    y = np.tanh(MATRIX @ x + 0.5)
    return np.where(y > 0, y, x[::-1]) * x[0] - np.sum(y)


def python_calls(f):
    events = []
    arguments = Arguments((np.ones(3),), {})
    record_call(f, arguments)
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        record_call(f, arguments)
    finally:
        sys.setprofile(None)
    return events.count("call")


def test_an_operation_takes_few_python_calls(monkeypatch):
    monkeypatch.setenv("AUTODIFF_DEBUG_IR", "0")
    more = python_calls(lambda x: step(step(step(x)))) - python_calls(lambda x: step(x))
    assert more / 20 < 50
