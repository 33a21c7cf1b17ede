"""What `jax.export` gives: its own VJP, symbolic shapes, and its serialised form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export

import autodiff as ad
from autodiff.interop.command import main
from tests.support.modules import plain_xla
from tests.support.references import assert_same, wave

X = np.array([0.3, 1.2, -2.6])


@pytest.fixture(autouse=True)
def in_double_precision():
    with jax.enable_x64(True):
        yield


def exported(f, *shapes, **options):
    scope = export.SymbolicScope()
    specs = [
        jax.ShapeDtypeStruct(export.symbolic_shape(x, scope=scope), float) if type(x) is str else x
        for x in shapes
    ]
    return export.export(jax.jit(f), **options)(*specs)


def loss_of(module):
    return lambda *xs: np.sum(np.real(ad.hlo_call(module, *xs)[0]) ** 2)


@jax.custom_vjp
def clipped(x):
    return x**2


clipped.defvjp(lambda x: (clipped(x), x), lambda x, d: (d * jnp.clip(2 * x, -1, 1),))
WITH_RULES = {
    "stop_gradient": lambda x: x * jax.lax.stop_gradient(x),
    "straight through": lambda x: x + jax.lax.stop_gradient(jnp.round(x) - x),
    "custom_vjp": clipped,
}


@pytest.mark.parametrize("name", WITH_RULES)
def test_its_vjp_is_honoured(name):
    f, module = WITH_RULES[name], exported(WITH_RULES[name], X)
    expected = jax.grad(lambda x: jnp.sum(f(x) ** 2))
    for form in (module, module.serialize(vjp_order=1)):
        assert_same(ad.compile(ad.grad(loss_of(form)))(X), np.array(expected(X)))
    assert_same(ad.hessian(loss_of(module), X), np.array(jax.jacrev(expected)(X)))
    (slopes,) = plain_xla(ad.differentiate_hlo(module, mode=ad.Forward))(X, np.ones(3))
    assert_same(slopes, np.array(jax.jacrev(f)(X)).sum(1))


def test_a_vjp_with_complex_numbers_integers_keys_and_unused_arguments():
    def f(z, unused, n, key):
        y = jnp.exp(1j * z) * jax.lax.stop_gradient(z) * jax.random.normal(key, (n.size,))
        return y, n + 1, jax.random.fold_in(key, 1)

    z, others = X + 1j * X[::-1], (X, np.arange(3), jax.random.key(0))
    module = exported(f, z, *others)
    expected = jax.grad(lambda z: jnp.sum(f(z, *others)[0].real ** 2))(z)
    got = ad.gradient(lambda z, w: loss_of(module)(z, w, *others[1:]), z, X)
    assert_same(ad.to_host(got), (np.conj(np.array(expected)), np.zeros(3)))


def test_without_a_vjp_its_ops_are_differentiated():
    def root(a):
        return jax.lax.while_loop(lambda y: abs(y * y - a) > 1e-12, lambda y: (y + a / y) / 2, a)

    assert ad.grad(loss_of(exported(root, "")))(4.0) == pytest.approx(1)
    assert_same(ad.grad(loss_of(exported(jnp.sin, X).serialize()))(X), np.sin(2 * X))


def test_a_rule_that_raises_matters_only_to_a_derivative():
    f = jax.custom_vjp(jnp.sin)
    f.defvjp(lambda x: (f(x), None), lambda _, d: 1 / 0)
    loss = loss_of(exported(f, X))
    assert ad.grad(lambda s: s * loss(X))(1.0) == pytest.approx(np.sum(np.sin(X) ** 2))
    with pytest.raises(ad.DifferentiationError, match="ZeroDivisionError"):
        ad.grad(loss)(X)


def network(w, x):
    """Each of its parts has a form of its own for dynamic shapes."""
    h = jnp.tanh(jnp.cumsum(x, 0) @ w)
    h = jnp.concatenate([h[1:], jax.lax.stop_gradient(h[:1])]) * jnp.arange(x.shape[0])[:, None]
    _, h = jax.lax.scan(lambda c, row: (jnp.sin(c + row),) * 2, jnp.zeros(2), h)
    return jax.lax.top_k(h.reshape(-1), x.shape[0])[0] / x.shape[0]


@pytest.mark.parametrize("platforms", [None, ("cuda", "cpu")])
def test_a_symbolic_batch(platforms):
    module, w = exported(network, "3, 2", "b + 1, 3", platforms=platforms), wave(3, 2)
    for x in (wave(2, 3), wave(5, 3)):
        expected = jax.grad(lambda *xs: jnp.sum(network(*xs) ** 2), (0, 1))(w, x)
        assert_same(ad.gradient(loss_of(module), w, x), tuple(map(np.array, expected)))
    with pytest.raises(ad.ModuleError, match="Expected value >= 1 for dimension variable 'b'"):
        ad.hlo_call(module, w, wave(1, 3))
    with pytest.raises(ad.ModuleError, match=r"input 1 has the shape \(4, 4\)"):
        ad.hlo_call(module, w, wave(4, 4))


DYNAMIC = """
func.func private @main(%x: tensor<f64>) -> tensor<f64> { return %x : tensor<f64> }
func.func @product(%x: tensor<?xf64>, %y: tensor<?xf64>) -> tensor<?xf64> {
  %0 = stablehlo.multiply %x, %y : tensor<?xf64>
  return %0 : tensor<?xf64>
}"""


def test_dynamic_shapes_in_text():
    assert_same(ad.hlo_call(DYNAMIC, X, X, function="product"), (X * X,))
    text = ad.differentiate_hlo(DYNAMIC, 0, function="product", shapes=[(3,), (3,)])
    assert_same(plain_xla(text)(X, 2 * X, np.ones(3)), (2 * X,))
    for shapes, cause in [
        (None, r"dynamic shapes: tensor<\?xf64>(.|\n)*--shapes"),
        ([(3,), (4,)], "cannot be resolved"),
        ([(3,), (3, 1)], "input 1 has the shape"),
    ]:
        with pytest.raises(ad.ModuleError, match=cause):
            ad.differentiate_hlo(DYNAMIC, function="product", shapes=shapes)
    with pytest.raises(ad.ModuleError, match="inputs have the shapes"):
        ad.differentiate_hlo(DYNAMIC, shapes=[(3,)])


def test_the_command_takes_a_serialised_export(tmp_path, capsys):
    data = exported(lambda s, x: s * x * jax.lax.stop_gradient(x), "", "b").serialize(vjp_order=1)
    (path := tmp_path / "exported").write_bytes(data)
    assert main(["grad", str(path), "--shapes", ",3", "--wrt", "1"]) == 0
    assert_same(plain_xla(capsys.readouterr().out)(2.0, X, np.ones(3)), (2 * X,))
    path.write_bytes(data[: len(data) // 2])
    assert main(["grad", str(path), "--shapes", ",3"]) == 1
