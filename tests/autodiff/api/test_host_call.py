"""Foreign code as a primal or an adjoint."""

import gc
import weakref

import jax
import numpy as np
import pytest
from scipy import special

import autodiff as ad
from tests.support.references import assert_same, wave

X = wave(4)


def foreign(function):
    """`function`, which like compiled code takes nothing but real arrays."""

    def strict(*arrays):
        return function(*(np.array(memoryview(x)) for x in arrays))

    return strict


@ad.custom_adjoint
def struve(x):
    def slope(x, dy):
        return dy * special.struve(-1, x)

    y = ad.host_call(foreign(lambda x: special.struve(0, x)), x, like=x)
    return y, lambda dy: (ad.host_call(foreign(slope), x, dy, like=x),)


def eagerly(f):
    return ad.with_config(overlay_zygote_calls=False)(f)


MODES = {"bare": lambda f: f, "compiled": ad.compile, "eager": eagerly}
every_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


@every_mode
def test_it_serves_as_a_primal_and_an_adjoint(mode):
    x = X + 2
    value, slope = mode(ad.value_and_grad(lambda x: np.sum(struve(x) ** 2)))(x)
    assert_same(value, np.sum(special.struve(0, x) ** 2))
    assert_same(slope, 2 * special.struve(0, x) * special.struve(-1, x))


@pytest.mark.parametrize("mode", [lambda f: f, ad.compile])
def test_every_transform_goes_by_a_rule_on_the_host(mode):
    x, slopes = X + 2, special.struve(-1, X + 2)
    assert_same(mode(lambda x: ad.pushforward(struve, x)(X))(x), slopes * X)
    assert_same(mode(lambda x: ad.jacobian(struve, x)[0])(x), np.diag(slopes))
    assert_same(mode(lambda x: ad.pullback(struve, x)[1](X)[0])(x), slopes * X)
    rows = mode(ad.vmap(ad.grad(lambda x: struve(x).sum())))(np.stack([x, x + 1]))
    assert_same(rows, special.struve(-1, np.stack([x, x + 1])))


def test_it_runs_in_a_compiled_loop_and_under_jax():
    def f(x):
        for _ in range(50):
            x = x + 0.01 * struve(x)
        return x.sum()

    x, slope = X + 2, np.ones(4)
    for _ in range(50):
        x, slope = x + 0.01 * special.struve(0, x), slope * (1 + 0.01 * special.struve(-1, x))
    assert_same(ad.compile(ad.grad(f))(X + 2), slope)
    assert ad.code_hlo(f, X).count("callback") < 5
    with jax.enable_x64():
        assert_same(np.asarray(jax.jit(jax.grad(ad.to_jax(f)))(X + 2)), slope)


def test_it_runs_in_each_call_and_only_in_the_branch_that_is_taken():
    seen = []

    def note(x):
        seen.append(float(x))
        return x

    @ad.compile
    def f(x):
        return ad.host_call(note, x, like=x) if x > 0 else -x

    assert [f(1.0), f(-2.0), f(3.0)] == [1, 2, 3]
    assert seen == [1, 3]


def test_a_closure_has_the_variables_of_its_line():
    @ad.compile
    def f(x):
        return [ad.host_call(lambda x: x * k, x, like=x) for k in (2, 3)]  # noqa: B023

    assert_same(f(X), [2 * X, 3 * X])


@pytest.mark.parametrize("mode", [lambda f: f, ad.compile])
def test_arguments_and_results_are_trees_of_private_copies(mode):
    def fn(tree, name):
        tree["x"] *= 2
        return {"count": len(name), "pair": (tree["x"], None)}

    def f(x):
        return ad.host_call(fn, {"x": x}, "abc", like={"count": 0, "pair": (x, None)}), x

    assert_same(mode(f)(X.copy()), ({"count": np.int64(3), "pair": (2 * X, None)}, X))


def test_a_new_closure_compiles_nothing_and_is_not_kept(compiles):
    def slope(data):
        def row(x):
            return x * ad.host_call(lambda x: x * data, ad.stop_gradient(x), like=x)

        return ad.grad(lambda x: ad.vmap(row)(x).sum())(X), weakref.ref(data)

    slopes, references = zip(*(slope(np.array(k + 1.0)) for k in range(3)), strict=True)
    gc.collect()
    assert_same(slopes, (X, 2 * X, 3 * X))
    assert compiles() == 1 and not any(alive() for alive in references)


@every_mode
def test_an_active_call_points_to_custom_adjoint(mode):
    with pytest.raises(ad.DifferentiationError, match=r"test_host_call.py(?s:.*)custom_adjoint"):
        mode(ad.grad(lambda x: ad.host_call(np.sin, x, like=x).sum()))(X)


@every_mode
def test_an_exception_reaches_the_caller(mode):
    def fail(x):
        raise KeyError("from the host")

    def f(x):
        return x @ ad.host_call(fail, ad.stop_gradient(x), like=x)

    with pytest.raises(KeyError, match="from the host"):
        mode(ad.grad(f))(X)


@pytest.mark.parametrize(
    ("like", "message"),
    [(np.empty(3), "of shape"), (np.empty(4, int), "not int64"), (float, "no shape and dtype")],
)
def test_a_result_that_is_not_as_promised_is_refused(like, message):
    with pytest.raises(TypeError, match=message):
        ad.compile(lambda x: ad.host_call(np.sin, x, like=like))(X)


def test_a_traced_value_must_be_an_argument():
    with pytest.raises(ad.TracingError, match="uses the traced `x`"):
        ad.compile(lambda x: ad.host_call(lambda: np.sin(x), like=x))(X)


def test_export_refuses_it():
    with pytest.raises(ad.Error, match="host"):
        ad.export(struve, X)
