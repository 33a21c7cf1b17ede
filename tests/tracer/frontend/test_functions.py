"""Each supported function against NumPy (value, shape, dtype, aliasing) and finite differences."""

import ast
import copy
import inspect
import warnings

import numpy as np
import pytest

import autodiff as ad
from tests.support.function_table import COMPILABLE, NAMESPACE, NEEDING_VALUES, as_function
from tests.support.references import assert_same, check, leaves
from tests.support.rules import implementations_reached
from tracer.arrays.traced import Traced
from tracer.frontend.registry import IMPLEMENTATIONS, name_of


@pytest.mark.breadth
@pytest.mark.parametrize("expression", COMPILABLE)
def test_value_and_gradient(expression):
    function, inputs = as_function(expression)
    check(function, *inputs)


@pytest.mark.parametrize("expression", NEEDING_VALUES)
def test_value_and_gradient_where_the_size_depends_on_values(expression):
    function, inputs = as_function(expression)
    with pytest.warns(ad.PerformanceWarning):
        check(function, *inputs)
    with pytest.raises(ad.TracingError, match="needs a traced value"):
        ad.compile(function)(*copy.deepcopy(inputs))


def traced_results(function, inputs, look):
    """Trace only: what `look(results, arguments)` makes of the traced values."""

    class Stop(Exception):
        pass

    def run(_, *args):
        raise Stop(look(leaves(function(*args)), args))

    with warnings.catch_warnings(), pytest.raises(Stop) as stopped:
        warnings.simplefilter("ignore")
        ad.gradient(run, 0.0, *inputs)
    return stopped.value.args[0]


@pytest.mark.parametrize("expression", COMPILABLE + NEEDING_VALUES)
def test_aliasing_and_memory_order(expression):
    function, inputs = as_function(expression)
    plain_inputs = copy.deepcopy(inputs)
    with warnings.catch_warnings(action="ignore"):
        plain = leaves(function(*plain_inputs))

    def look(results, args):
        return [
            isinstance(y, Traced) and (any(y.buffer is x.buffer for x in args), y.blank())
            for y in results
        ]

    for i, seen in enumerate(traced_results(function, inputs, look)):
        if seen and isinstance(plain[i], np.ndarray) and plain[i].size:
            is_view, blank = seen
            assert is_view == any(np.shares_memory(plain[i], x) for x in plain_inputs), i
            if blank is not None and blank.ndim > 1:
                assert blank.flags.c_contiguous == plain[i].flags.c_contiguous, i


def flags_of(expression):
    """The expression with each boolean keyword of its outermost call turned over."""
    call = ast.parse(expression, mode="eval").body
    try:
        function = eval(ast.unparse(call.func), dict(NAMESPACE))
        parameters = inspect.signature(IMPLEMENTATIONS[function].function).parameters
        given = inspect.signature(IMPLEMENTATIONS[function].function).bind(
            *call.args, **{keyword.arg: None for keyword in call.keywords}
        )
    except (AttributeError, KeyError, NameError, TypeError):  # an operator or a method
        return
    for name, parameter in parameters.items():
        is_flag = type(parameter.default) is bool or "bool" in str(parameter.annotation)
        if is_flag and name not in given.arguments and not name.startswith("overwrite_"):
            flag = ast.keyword(name, ast.Constant(not parameter.default))
            yield (
                (function, name),
                ast.unparse(ast.Call(call.func, call.args, [*call.keywords, flag])),
            )


FLAGS = list(dict(pair for x in reversed(COMPILABLE) for pair in flags_of(x)).values())


@pytest.mark.parametrize("expression", FLAGS)
def test_no_flag_is_ignored(expression):
    function, inputs = as_function(expression)
    plain_inputs = copy.deepcopy(inputs)

    def look(results, args):
        return [y.concrete("a test") if isinstance(y, Traced) else y for y in (*results, *args)]

    try:
        with warnings.catch_warnings(action="ignore"):
            expected = [*leaves(function(*plain_inputs)), *plain_inputs]
    except (TypeError, ValueError) as error:
        with pytest.raises(type(error)):
            traced_results(function, inputs, look)
        return
    got = traced_results(function, inputs, look)
    assert_same(list(map(np.asarray, got)), list(map(np.asarray, expected)))
    test_aliasing_and_memory_order(expression)


def is_ufunc_or_method(function):
    owner = getattr(function, "__self__", function)
    return isinstance(owner, np.ufunc) and not owner.signature and function.__name__ != "at"


def test_the_table_reaches_every_function():
    with implementations_reached() as reached:
        for expression in COMPILABLE + NEEDING_VALUES:
            traced_results(*as_function(expression), lambda *_: None)
    missed = {
        name_of(function)
        for function, implementation in IMPLEMENTATIONS.items()
        if implementation not in reached
        and not is_ufunc_or_method(function)  # they have a table of their own
        and not name_of(function).startswith(
            ("autodiff.", "ml_dtypes.", "numpy.polynomial.", "scipy.")
        )
    }
    assert not missed


@pytest.mark.parametrize(
    "f",
    [
        lambda s: np.pad(s, 1),
        lambda s: np.roll(s, 1),
        lambda s: np.tile(s, ()),
        lambda s: np.resize(s, ()),
        lambda s: np.expand_dims(s, ()),
        lambda s: np.block(s),
    ],
)
def test_a_scalar_that_becomes_an_array_without_axes(f):
    check(f, np.float64(0.5))


def test_argmax_of_nothing_raises_in_numpys_words():
    with pytest.raises(ValueError, match="attempt to get argmax of an empty sequence"):
        ad.compile(np.argmax)(np.zeros(0))
