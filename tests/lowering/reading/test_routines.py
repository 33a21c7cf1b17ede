"""Ragged products and the rarer routines of linear algebra, as JAX exports them for a platform."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import autodiff as ad
from tests.support.references import assert_same

RNG = np.random.default_rng(0)
A, STACK = RNG.normal(size=(4, 4)), RNG.normal(size=(2, 4, 4))


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


def on_host(tree):
    return jax.tree.map(lambda x: np.array(x)[()], tree)


def text_for(platform, f, *args):
    return jax.jit(f).trace(*args).lower(lowering_platforms=(platform,)).as_text()


def scalar(f):
    """A loss that tells apart all elements of the results of `f`."""

    def loss(*args):
        y = jnp.concatenate([x.ravel() for x in jax.tree.leaves(f(*args))])
        return jnp.sum(jnp.sin(y.real + 2 * y.imag + jnp.arange(y.size)))

    return loss


def value_and_grad(module, *args, argnums=0):
    return ad.value_and_grad(lambda *xs: ad.hlo_call(module, *xs)[0], argnums)(*args)


def numbers(summed, batch, ragged, group=()):
    return lax.RaggedDotDimensionNumbers((summed, batch), [ragged], group)


NO_BATCH, BATCH = ((), ()), ((0,), (0,))
RAGGED = {
    "rows": ((6, 2), (3, 2, 4), [2, 0, 3], numbers(((1,), (1,)), NO_BATCH, 0, [0])),
    "rows of a batch": ((2, 3, 5), (2, 4, 2, 3), [[1, 4], [3, 1]], numbers(((1,), (3,)), BATCH, 2, [2])),
    "inner rows": ((2, 5, 3), (2, 3, 4), [[1, 4], [3, 1]], numbers(((2,), (1,)), NO_BATCH, 1, [0])),
    "summed": ((2, 6), (6, 3), [2, 0, 3], numbers(((1,), (0,)), NO_BATCH, 1)),
    "summed in a batch": ((2, 5, 3), (2, 4, 5), [[1, 4], [3, 1]], numbers(((1,), (2,)), BATCH, 1)),
    "batch": ((4, 2, 3), (4, 3, 2), [1, 3], numbers(((2,), (1,)), BATCH, 0)),
}  # fmt: skip


def cases(names, slow):
    return [pytest.param(x, marks=[pytest.mark.exhaustive] * (x in slow)) for x in names]


@pytest.mark.parametrize("name", cases(RAGGED, {"inner rows", "summed"}))
def test_a_ragged_product(name):
    left, right, sizes, dimensions = RAGGED[name]
    args = RNG.normal(size=left), RNG.normal(size=right), np.int32(sizes)
    f = scalar(functools.partial(lax.ragged_dot_general, ragged_dot_dimension_numbers=dimensions))
    dense = jax.jit(f).trace(*args).lower(lowering_platforms=("cpu",)).as_text()
    expected = value_and_grad(dense, *args, argnums=(0, 1))
    if name in ("rows", "summed in a batch"):  # JAX differentiates only some forms itself
        assert_same(expected[0], on_host(jax.jit(f)(*args)))
    if name == "rows":
        assert_same(expected[1], on_host(jax.jit(jax.grad(f, (0, 1)))(*args)))
    text = text_for("cuda", f, *args)
    assert "chlo.ragged_dot" in text
    serialised = jax.export.export(jax.jit(f), platforms=["cuda"])
    for module in [text] if name == "inner rows" else [text, serialised(*args)]:  # JAX fails on it
        assert_same(value_and_grad(module, *args, argnums=(0, 1)), expected, 1e-12)


def with_vectors(a):
    return lax.linalg.eig(a, enable_eigvec_derivs=True)


def tridiagonal(a):
    return lax.linalg.tridiagonal_solve(a[..., 0], a[..., 1], a[..., 2], jnp.cos(a[..., :2]))


ROUTINES = {
    "eigvals": (jnp.linalg.eigvals, A),
    "eig": (with_vectors, STACK),
    "complex eig": (lambda a: with_vectors(a + 1j * a.T**2), A),
    "tridiagonal_solve": (tridiagonal, STACK),
    "complex tridiagonal_solve": (lambda a: tridiagonal(a + 1j * a.T), A),
    "pivoted QR": (lambda a: jax.scipy.linalg.qr(a[:, :3], mode="economic", pivoting=True), A),
    "expm": (jax.scipy.linalg.expm, A / 2),
}
SLOW = {"eigvals", "complex eig", "complex tridiagonal_solve", "expm"}


@pytest.mark.parametrize("name", cases(ROUTINES, SLOW))
def test_a_routine_of_either_platform(name):
    f, a = scalar(ROUTINES[name][0]), ROUTINES[name][1]
    expected = on_host(jax.jit(jax.value_and_grad(f))(a))
    for platform in ("cpu", "cuda"):
        module = text_for(platform, f, a)
        assert_same(value_and_grad(module, a), expected, 1e-10)
    derivative = ad.differentiate_hlo(module)
    assert "callback" not in derivative
    assert_same(ad.hlo_call(derivative, a, 1.0)[0], expected[1], 1e-10)


def test_the_packed_vectors_of_cusolver():
    module = """
    func.func @main(%a: tensor<2x2xf64>) -> tensor<2x2xf64> {
      %r:5 = stablehlo.custom_call @cusolver_geev_ffi(%a) : (tensor<2x2xf64>) -> (tensor<2x2xf64>,
        tensor<2xcomplex<f64>>, tensor<2x2xf64>, tensor<2x2xf64>, tensor<i32>)
      return %r#3 : tensor<2x2xf64>
    }"""
    a = np.array([[1.0, -3], [2, 0.5]])
    first = np.linalg.eig(a)[1][:, 0]
    assert_same(ad.hlo_call(module, a)[0], np.stack([first.real, first.imag], 1), 1e-12)


def test_an_exported_derivative_at_a_defective_matrix_is_not_finite():
    a = np.array([[1.0, 1], [0, 1]])
    module = text_for("cpu", lambda a: jnp.linalg.eigvals(a).real[0], a)
    assert np.isnan(ad.hlo_call(ad.differentiate_hlo(module), a, 1.0)[0]).all()


WITHOUT_A_DERIVATIVE = {
    "Schur": jax.scipy.linalg.sqrtm,
    "gehrd": lambda a: jax.scipy.linalg.hessenberg(a),
    "sytrd": lax.linalg.tridiagonal,
}


@pytest.mark.cpu
@pytest.mark.parametrize("name", WITHOUT_A_DERIVATIVE)
def test_what_jax_cannot_differentiate_either_runs_and_is_refused_by_name(name):
    f = scalar(WITHOUT_A_DERIVATIVE[name])
    expected = on_host(jax.jit(f)(A))
    assert_same(ad.from_jax(f)(A), expected, 1e-10)
    assert_same(ad.hlo_call(ad.export(ad.from_jax(f), A, platform="cpu"), A)[0], expected, 1e-10)
    with pytest.raises(ad.DifferentiationError, match=rf"test_routines.py:\d+: .*{name}"):
        ad.grad(ad.from_jax(f))(A)
