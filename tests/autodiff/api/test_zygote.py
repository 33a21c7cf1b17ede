"""`gradient` and its kin: arguments, results and mistakes."""

import collections
import dataclasses
import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from scipy import special

import autodiff as ad
from autodiff.engine.rules import RULES
from tests.support.references import assert_same, wave
from tracer import ops

X = wave(3)
Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Layer:
    weights: np.ndarray
    name: str = "dense"

    def __post_init__(self):
        assert self.name  # would fail if a gradient were built through __init__


@jax.tree_util.register_pytree_node_class
class Registered:
    def __init__(self, x):
        self.x = x

    def tree_flatten(self):
        return (self.x,), None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


def test_a_gradient_has_the_structure_of_its_argument():
    tree = {"z": [Layer(X), Pair(2.0, None)], "a": (Registered(np.float32(3)), 7, ad.Const(X))}

    def loss(t):
        assert list(t) == ["z", "a"]
        layer, pair = t["z"]
        registered, count, fixed = t["a"]
        return np.sum(layer.weights * fixed) + pair.left * registered.x * count

    (gradient,) = ad.gradient(loss, tree)
    layer, pair = gradient["z"]
    assert_same((layer.weights, pair, gradient["a"][0].x), (X, Pair(21.0, None), np.float32(14)))
    assert (type(layer), layer.name, gradient["a"][1:]) == (Layer, None, (None, None))


def test_kinds_of_leaf():
    args = 1.0, np.float32(1), np.array(1.0), 1j, np.ones(2, "f2"), 1, True, "a", np.arange(2), len
    gradients = ad.gradient(lambda *_: 3.0, *args)
    zeros = np.float64(0), np.float32(0), np.array(0.0), np.complex128(0), np.zeros(2, "f2")
    assert_same(gradients, (*zeros, *[None] * 5))
    assert isinstance(gradients[0], np.float64)


@pytest.mark.parametrize(
    "x",
    [wave(3, 4).T, wave(6, 8)[::-2, ::2], np.broadcast_to(X, (2, 3)), wave(3, 4).astype(">f8")],
    ids=["fortran", "strided", "read-only", "swapped"],
)
def test_any_layout(x):
    (gradient,) = ad.gradient(lambda x: np.sum(np.sin(x) * x), x)
    assert_same(gradient, np.cos(x) * x + np.sin(x))
    assert type(gradient) is np.ndarray and gradient.flags.writeable


def test_the_function_writes_into_private_copies():
    def loss(a, b, fixed, counts):
        a *= 2
        fixed += 1
        counts += 1
        return np.sum(a * b * fixed * counts)

    x, counts = X.copy(), np.arange(3)
    da, db, *_ = ad.gradient(loss, x, x, ad.Const(x), counts)
    assert_same((da, db, x, counts), (*[2 * X * (X + 1) * [1, 2, 3]] * 2, X, np.arange(3)))


def test_withgradient_hands_back_extras():
    val, grad = ad.withgradient(lambda x: (np.sum(x**2), {"top": np.argmax(x), "tag": "ok"}), X)
    assert_same((val, grad), ((np.sum(X**2), {"top": np.argmax(X), "tag": "ok"}), (2 * X,)))


def test_grad_selects_arguments_and_passes_keywords_on():
    def f(a, b, *, scale):
        return np.sum(a * b * scale)

    assert_same(ad.grad(f)(X, 2.0, scale=X), 2 * X)
    assert_same(ad.grad(f, (1, 0))(X, 2.0, scale=1.0), (np.sum(X), np.full(3, 2.0)))
    assert_same(ad.value_and_grad(f, -1)(X, 2.0, scale=3), (6 * np.sum(X), 3 * np.sum(X)))
    with pytest.raises(TypeError, match="argnums"):
        ad.grad(f, 2)(X, 2.0, scale=1.0)


def test_scipy_minimises_with_it():
    def rosenbrock(x):
        return float(np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))

    result = scipy.optimize.minimize(ad.value_and_grad(rosenbrock), X, jac=True)
    np.testing.assert_allclose(result.x, 1, atol=1e-5)


def test_pullback_can_be_called_again_and_sees_the_values_of_its_run():
    x, captured, calls = X.copy(), X.copy(), []

    def f(x, n):
        calls.append(n)
        return {"y": np.sin(x) * captured, "sum": np.sum(x), "n": n}

    y, back = ad.pullback(f, x, 4)
    x[:] = captured[:] = 0
    assert_same(y, {"y": np.sin(X) * X, "sum": np.sum(X), "n": 4})
    assert_same(back({"n": None, "sum": 2.0, "y": X}), (np.cos(X) * X * X + 2, None))
    assert_same(back({"y": None, "sum": 1, "n": None}), (np.ones(3), None))
    assert calls == [4]
    with pytest.raises(ValueError, match="shape"):
        back({"y": X[:2], "sum": 1.0, "n": None})
    with pytest.raises(ValueError, match="structure"):
        back(X)


def test_pullback_inside_other_transforms():
    def squared_slope(x, scale):
        _, back = ad.pullback(lambda x: np.sin(scale * x), x)
        return np.sum(back(np.ones(3))[0] ** 2)

    expected = jax.grad(lambda x, s: jnp.sum((s * jnp.cos(s * x)) ** 2), (0, 1))
    with jax.enable_x64(True):
        reference = np.asarray(expected(X, 0.7)[0]), np.float64(expected(X, 0.7)[1])
    assert_same(ad.compile(lambda *xs: ad.gradient(squared_slope, *xs))(X, 0.7), reference)


def test_jax_settings_are_left_alone():
    before = jax.config.jax_enable_x64
    assert ad.gradient(np.sin, 1e-10 + 1)[0] == pytest.approx(np.cos(1e-10 + 1), rel=1e-15)
    assert jax.config.jax_enable_x64 == before


def test_an_inactive_op_needs_no_rule(monkeypatch):
    monkeypatch.delitem(RULES, ops.cbrt)
    assert_same(ad.gradient(lambda x, c: x * np.cbrt(c), 1.0, ad.Const(8.0)), (2.0, None))

    def active(x):
        return np.cbrt(x)

    line = active.__code__.co_firstlineno + 1
    with pytest.raises(ad.DifferentiationError, match=rf"(?s)test_zygote.py:{line}.*stop_gradient"):
        ad.gradient(active, 8.0)


@pytest.mark.parametrize(
    ("f", "x", "error", "message"),
    [
        (lambda x: x * 2, X, TypeError, "shape (3,).*jacobian"),
        (lambda x: x[0] * 1j, X, TypeError, "complex.*np.real"),
        (lambda x: None, X, TypeError, "returns None"),
        (lambda x: (x[0], x), X, TypeError, "withgradient"),
        (lambda n: n * 2.0, 5, TypeError, "`5.0` for `5`"),
        (
            lambda x: special.itstruve0(x).sum(),
            X,
            ad.TracingError,
            "itstruve0.*stop_gradient",
        ),
        (lambda x: np.sort(x, order="a")[0], X, ad.TracingError, "argument `order`"),
        (lambda x: x.tobytes(), X, ad.TracingError, "ndarray.tobytes"),
        (np.sum, np.ma.array(X), ad.TracingError, "MaskedArray.*filled"),
        (np.sum, X[None].view(np.matrix), ad.TracingError, "matrix.*asarray"),
        (np.sum, X.astype(object), ad.TracingError, "dtype object"),
        (lambda x: np.dot(scipy.sparse.eye_array(3), x), X, ad.TracingError, "a @ x"),
        (lambda x: np.sum(x * np.ma.array(X)), X, ad.TracingError, "MaskedArray"),
    ],
)
def test_a_refusal_names_the_line_the_cause_and_a_way_out(f, x, error, message):
    pattern = re.sub(r"[()]", r"\\\g<0>", message)
    with pytest.raises(error, match=rf"(?s)test_zygote.py:\d+: .*{pattern}"):
        ad.gradient(f, x)
    assert_same(ad.gradient(np.sum, X), (np.ones(3),))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x + np.ones(4),
        lambda x: x @ np.ones((4, 2)),
        lambda x: np.ones((2, 1)) @ x[:, None],
        lambda x: x.reshape(2, -1),
        lambda x: x.sum(axis=1),
        lambda x: x[3],
        lambda x: x[[0, 3]],
        lambda x: x[0, 0],
        lambda x: x[0.5],
        lambda x: x[np.ones(2, bool)],
        lambda x: x.__setitem__(slice(2), x),
        lambda x: np.concatenate([x, np.ones((1, 3))]),
        lambda x: np.stack([x, x[:2]]),
        lambda x: np.array([x, x[:2]]),
        lambda x: np.einsum("i,i", x, x[:2]),
        lambda x: np.einsum("ij", x),
        lambda x: np.tensordot(x, x[:2], 1),
        lambda x: np.transpose(x, (1, 0)),
        lambda x: np.broadcast_to(x, (2,)),
        lambda x: np.linalg.inv(x),
        lambda x: bool(x),
        lambda x: len(x[0]),
        lambda x: x & x,
    ],
)
def test_a_mistake_raises_numpys_exception_at_the_users_line(f):
    with pytest.raises(Exception) as plain:
        f(X.copy())
    with pytest.raises(Exception) as traced:
        ad.gradient(f, X)
    assert traced.type is plain.type or plain.type in traced.type.__bases__
    assert not isinstance(traced.value, ad.Error)
    assert f.__code__.co_firstlineno in [entry.lineno + 1 for entry in traced.traceback]


@pytest.mark.parametrize(
    "use", [lambda y: y + 1, np.asarray, float, lambda y: ad.gradient(lambda x: x * y, 1.0)]
)
def test_a_value_kept_from_one_item_of_a_batch_is_refused(use):
    kept = []
    ad.vmap(lambda x: kept.append(np.sin(x)) or x)(np.ones(2))
    with pytest.raises(ad.TracingError, match=r"(?s)made at .*test_zygote.py.*withgradient"):
        use(kept[0])


def test_a_seed_is_matched_by_key_and_not_by_position():
    _, back = ad.pullback(lambda x: collections.OrderedDict(a=x, b=2 * x), X)
    assert_same(back({"b": X, "a": None}), (2 * X,))
    _, back = ad.pullback(lambda x: Pair(x, x), X)
    with pytest.raises(ValueError, match="expected a `Pair`"):
        back(collections.namedtuple("Swapped", "right left")(X, X))


def test_a_cached_property_that_was_read_is_no_parameter():
    @dataclasses.dataclass
    class Parameters:
        rate: float

        @functools.cached_property
        def square(self):
            return self.rate**2

    p = Parameters(3.0)
    assert p.square == 9
    for call in (ad.grad(lambda p: p.square), ad.compile(ad.grad(lambda p: p.square))):
        assert call(p).rate == 6
