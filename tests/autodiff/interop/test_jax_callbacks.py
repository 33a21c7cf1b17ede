"""JAX's callbacks and run-time errors, inside `from_jax`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify, io_callback

import autodiff as ad
from tests.support.references import assert_same, wave

X = wave(3)


def on_the_host(function, x):
    return jax.pure_callback(function, jax.ShapeDtypeStruct(x.shape, x.dtype), x)


@jax.custom_jvp
def host_sine(x):
    return on_the_host(np.sin, x)


host_sine.defjvp(lambda xs, ts: (host_sine(*xs), on_the_host(np.cos, *xs) * ts[0]))
host_square = jax.custom_vjp(lambda x: on_the_host(np.square, x))
host_square.defvjp(
    lambda x: (host_square(x), x), lambda x, d: (on_the_host(lambda v: 2 * v, d * x),)
)


def test_a_pure_callback_serves_in_rules_in_both_modes():
    f = ad.from_jax(lambda x: jnp.sum(host_square(host_sine(x))))
    assert_same(ad.value_and_grad(f)(X), (np.sum(np.sin(X) ** 2), np.sin(2 * X)), 1e-12)
    assert_same(ad.pushforward(f, X)(X), np.sin(2 * X) @ X, 1e-12)


def test_a_callback_has_no_derivative_of_its_own():
    f = ad.from_jax(lambda x, y: jnp.sum(x * on_the_host(np.exp, y)))
    assert_same(ad.grad(f)(X, X), np.exp(X))
    with pytest.raises(
        ad.DifferentiationError, match=r"test_jax_callbacks.py:\d+: `jax.pure_callback"
    ):
        ad.gradient(f, X, X)


def test_a_callback_is_never_stale_and_compiles_once(compiles):
    def f(x):
        return jnp.sum(x * on_the_host(lambda v: np.full_like(v, scale), lax.stop_gradient(x)))

    gradient = ad.grad(ad.from_jax(f))
    for scale in (1.0, 1.0, 1.0, 1.0, 2.0):
        assert_same(gradient(X), np.full(3, scale))
    assert compiles() <= 1


@pytest.mark.parametrize("wrap", [lambda f: f, ad.compile], ids=["bare", "compiled"])
def test_effects_happen_once_in_each_call_and_in_order(wrap, capsys):
    seen = []

    def note(label, x=0.0):
        jax.debug.callback(lambda _: seen.append(label), x, ordered=True)

    @jax.jit
    def twice(x):
        io_callback(lambda: seen.append("twice") or np.int32(0), np.int32(0), ordered=True)

    def step(c, v):
        lax.cond(v > 0, lambda: note("up"), lambda: note("down"))
        return c * v, None

    def f(x):
        note("first", jnp.sin(jnp.outer(jnp.tile(x, 99), jnp.tile(x, 99))).sum())
        twice(x), twice(x)
        y = lax.scan(step, 1.0, x)[0]
        jax.debug.print("y is {:.1f}", y)
        note("last")
        return y

    gradient = wrap(ad.grad(ad.from_jax(f)))
    for _ in range(2):
        assert_same(gradient(np.array([2.0, -1, 3])), np.array([-3.0, 6, -2]))
    assert seen == ["first", "twice", "twice", "up", "down", "up", "last"] * 2
    assert capsys.readouterr().out == "y is -6.0\n" * 2


def test_a_print_in_a_backward_rule(capsys):
    spy = jax.custom_vjp(lambda x: x)
    spy.defvjp(lambda x: (x, None), lambda _, d: (jax.debug.print("{}", d, ordered=True) or d,))
    f = ad.from_jax(lambda x: 3 * spy(x))
    assert (f(1.0), ad.grad(f)(1.0)) == (3, 3)
    assert capsys.readouterr().out == "3.0\n"


TRANSFORMS = {
    "plain": lambda f: f,
    "gradient": ad.grad,
    "on the tape": lambda f: ad.with_config(overlay_zygote_calls=False)(ad.grad(f)),
    "forward": lambda f: lambda x: ad.pushforward(f, x)(1.0),
    "in one item": lambda f: lambda x: ad.vmap(ad.grad(f))(np.array([1.0, x]))[1],
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_an_error_of_equinox_is_raised_only_if_it_fires(name):
    eqx = pytest.importorskip("equinox")
    f = TRANSFORMS[name](ad.from_jax(lambda x: eqx.error_if(x, x < 0, "negative") ** 2))
    assert f(2.0) == 4
    with pytest.raises(RuntimeError, match="negative"):
        f(-2.0)


def test_checkify():
    def f(x):
        checkify.check(x > 0, "{x} is not positive", x=x)
        return jnp.log(x)

    def thrown(x):
        error, y = checkify.checkify(f)(x)
        error.throw()
        return y

    for g in (f, thrown):
        assert ad.grad(ad.from_jax(g))(2.0) == 0.5
        with pytest.raises(checkify.JaxRuntimeError, match=r"-2\.0 is not positive"):
            ad.grad(ad.from_jax(g))(-2.0)


def test_the_host_sees_only_the_items_that_take_a_branch():
    seen = []
    f = ad.from_jax(
        lambda x: lax.cond(x > 0, lambda: jax.debug.callback(seen.append, x), lambda: None) or x
    )
    ad.vmap(f)(np.array([1.0, -2, 3]))
    assert list(map(float, seen)) == [1, 3]


def test_an_exported_module_cannot_call_back():
    f = jax.jit(lambda x: on_the_host(np.sin, x))
    with pytest.raises(ad.ModuleError, match="from_jax"):
        ad.hlo_call(f.lower(np.float32(1)).as_text(), np.float32(1))
