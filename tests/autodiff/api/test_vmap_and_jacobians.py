"""`vmap`, Jacobians, Hessians and nesting, against loops and JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autodiff as ad
from autodiff.api import jacobians
from tests.support.references import assert_same, wave

X, M = wave(3), wave(4, 3)


def by_jax(f, *args):
    with jax.enable_x64(True):
        return jax.tree.map(np.asarray, f(*args))


def test_vmap_equals_a_loop():
    def f(p, x, i, *, scale):
        out = np.zeros(3)
        out[i] = p["w"][i] @ x * p["b"]
        x *= scale
        return {"out": out + x, "top": np.argmax(x), "one": 1.0, "tag": "t"}

    p, xs, places = {"w": M[:3], "b": wave(4)}, M.T.copy(), np.array([2, 0, -1, 1])
    got = ad.vmap(f, ({"w": None, "b": 0}, -1, 0))(p, xs, places, scale=2.0)
    rows = [f({**p, "b": p["b"][k]}, xs[:, k].copy(), places[k], scale=2.0) for k in range(4)]
    assert got.pop("tag") == "t"
    assert_same(got, {key: np.stack([row[key] for row in rows]) for key in got})
    assert_same(xs, M.T)


def test_nested_and_empty_vmap():
    assert_same(ad.vmap(lambda a: ad.vmap(lambda b: a * b)(X))(M[:, 0]), np.outer(M[:, 0], X))
    assert_same(ad.vmap(lambda row: row[np.argmax(row)] * row)(M[:0]), M[:0])


def test_per_example_gradients():
    def loss(w, x, y, xp=np):
        return xp.sum((xp.tanh(w @ x) - y) ** 2)

    args = M, wave(5, 3, phase=1), wave(5, 4, phase=2)
    expected = by_jax(jax.vmap(jax.grad(lambda *a: loss(*a, jnp)), (None, 0, 0)), *args)
    assert_same(ad.vmap(ad.grad(loss), (None, 0, 0))(*args), expected)
    total = ad.grad(lambda w: ad.vmap(loss, (None, 0, 0))(w, *args[1:]).sum())(M)
    assert_same(total, expected.sum(0))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ad.vmap(np.add)(X, M), ValueError, r"\[3, 4\]"),
        (lambda: ad.vmap(np.add)(X, 1.0), ValueError, "scalar"),
        (lambda: ad.vmap(np.add, (0,))(X, X), ValueError, "in_axes"),
        (lambda: ad.vmap(lambda x: {0: x}[int(x)])(X), ad.TracingError, "np.where"),
        (lambda: ad.vmap(lambda i: np.take(X, i))(np.array([0, 5, 1])), IndexError, "index 5"),
        (lambda: ad.jacobian(lambda x: (x, x), X), TypeError, "one array"),
        (lambda: ad.jacobian(np.sin, X + 1j), TypeError, "y.real"),
        (lambda: ad.hessian(np.sum, [X]), TypeError, "hvp"),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("rows", [2, 30], ids=["reverse", "forward"])
@pytest.mark.parametrize("budget", [2**30, 1], ids=["whole", "in chunks"])
def test_jacobian(rows, budget, monkeypatch):
    monkeypatch.setattr(jacobians, "SWEEP_BYTES", budget)

    def f(p, s, xp=np):
        return xp.sin(wave(rows, 1, 4) @ p["m"] @ p["x"] * s)

    args = {"m": M, "x": X}, 0.7
    assert_same(ad.jacobian(f, *args), by_jax(jax.jacobian(lambda *a: f(*a, jnp), (0, 1)), *args))


def test_jacobian_sweeps_in_the_cheaper_direction():
    wide, tall = (lambda x: np.sin(x).reshape(2, -1).sum(1)), (lambda x: np.sin(np.tile(x, 250)))
    for f, x in ((wide, wave(500)), (tall, wave(2))):
        assert "500x500" not in ad.code_hlo(lambda x: ad.jacobian(f, x), x)  # noqa: B023


def test_the_seed_of_a_jacobian_costs_no_product():
    w = wave(40, 40)
    jacobian = lambda x: ad.jacobian(lambda x: np.sin(x @ w), x)[0]  # noqa: E731
    assert ad.code_hlo(jacobian, wave(40)).count("dot_general") == 1
    assert_same(jacobian(wave(40)), (np.cos(wave(40) @ w) * w).T)


def test_chunks_bound_the_memory(monkeypatch):
    def temp_bytes():
        f = lambda x: np.cumsum(np.sin(np.outer(x, x)), 0).sum(0)  # noqa: E731
        return ad.analyze(lambda x: ad.jacobian(f, x), wave(64)).temp_bytes

    whole = temp_bytes()
    monkeypatch.setattr(jacobians, "SWEEP_BYTES", 2**20)
    assert temp_bytes() < whole / 3


def test_jacobians_with_complex_numbers():
    assert_same(ad.jacobian(lambda x: np.exp(1j * x), X), (np.diag(1j * np.exp(1j * X)),))
    assert_same(ad.jacobian(lambda z: abs(z) ** 2, X + 1j), (np.diag(2 * (X + 1j)),))


def test_pushforward():
    push = ad.pushforward(lambda x, n, s: {"y": np.sin(x) * s, "top": x.argmax()}, X, 3, 2.0)
    assert_same(push(M[0], None, 0.5), {"y": 2 * np.cos(X) * M[0] + 0.5 * np.sin(X), "top": None})
    assert_same(push(None, None, 1)["y"], np.sin(X))


def test_hessian_and_its_product():
    def f(m, xp=np):
        return xp.linalg.slogdet(m.T @ m)[1] + xp.sum(xp.cumprod(m, 1))

    expected = by_jax(jax.hessian(lambda m: f(m, jnp)), M)
    assert_same(ad.hessian(f, M), expected)
    direction = wave(4, 3, phase=3)
    product = ad.hvp(lambda p: f(p["m"]), {"m": M, "n": 1}, {"m": direction, "n": None})
    assert_same(product, {"m": np.tensordot(expected, direction), "n": None})
    assert_same(ad.hessian(np.sin, 0.5), -np.sin(0.5))


@pytest.mark.parametrize(
    "total",
    [
        lambda r: np.sum(r**2),
        lambda r: r @ r,
        lambda r: np.linalg.norm(r) ** 2,
        lambda r: np.sum(abs(r) ** 2),
    ],
)
def test_hessian_of_squared_residuals_at_a_perfect_fit(total):
    slopes = np.exp(M @ np.zeros(3))[:, None] * M
    assert_same(ad.hessian(lambda x: total(np.exp(M @ x) - 1), np.zeros(3)), 2 * slopes.T @ slopes)


DERIVATIVES = {
    "reverse": lambda f, x: ad.gradient(f, x)[0],
    "forward": lambda f, x: ad.pushforward(f, x)(1.0),
    "enzyme": lambda f, x: ad.autodiff(ad.Forward, f, ad.Duplicated(x, 1.0)),
    "jacobian": lambda f, x: ad.jacobian(f, x)[0],
    "pullback": lambda f, x: ad.pullback(f, x)[1](1.0)[0],
    "tape": ad.with_config(overlay_zygote_calls=False)(lambda f, x: ad.gradient(f, x)[0]),
}


@pytest.mark.parametrize("inner", DERIVATIVES)
@pytest.mark.parametrize("outer", DERIVATIVES)
def test_no_perturbation_confusion(outer, inner):
    d_outer, d_inner = DERIVATIVES[outer], DERIVATIVES[inner]
    assert d_outer(lambda x: x * d_inner(lambda y: x + y, x), 1.0) == 1
    assert d_outer(lambda x: x * d_inner(lambda y: x * y * y, x), 2.0) == 24


def test_nesting_to_the_fifth_order():
    f = np.tanh
    for name in ("reverse", "forward", "tape", "jacobian", "reverse"):
        f = (lambda d, g: lambda x: d(g, x))(DERIVATIVES[name], f)
    assert f(0.0) == pytest.approx(16)


def skips_missing_rows(w, row):
    if np.isnan(row).any():
        return 0.0
    return np.sum(np.tanh(w @ row))


def grows_until_large(w, row):
    row = np.nan_to_num(row, nan=1e30)
    while abs(row).sum() < 1e3:
        row = np.exp(abs(w @ row))
    return np.log(abs(row).sum())


@pytest.mark.parametrize("missing", [[1], [0, 2], [0, 1, 2]])
@pytest.mark.parametrize("f", [skips_missing_rows, grows_until_large])
def test_an_item_that_takes_no_part_cannot_poison_the_gradient(f, missing):
    w, rows, f = wave(2, 2) + np.eye(2), wave(3, 2), ad.trace(f)
    rows[missing, 0] = np.nan
    batched = ad.gradient(lambda w, rows: ad.vmap(f, (None, 0))(w, rows).sum(), w, rows)
    looped = ad.gradient(lambda w, rows: sum(f(w, row) for row in rows), w, rows)
    assert np.isfinite(batched[0]).all()
    assert_same(batched, looped)
