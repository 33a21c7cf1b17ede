"""Ways of writing that are common in published packages."""

import copy

import numpy as np
import pytest

import autodiff as ad
from tests.support.references import assert_gradients, assert_same, wave
from tests.support.rules import check_rule, interpreted

V, M = wave(3), wave(3, 3) + 2 * np.eye(3)


class Tagged(np.ndarray):
    """As in NumPy's guide to subclassing."""

    unit = "m"

    def __new__(cls, values, gain=1.0):
        new = np.asarray(values).view(cls)
        new.gain = gain
        return new

    def __array_finalize__(self, source):
        self.gain = getattr(source, "gain", -1.0)

    @property
    def amplified(self):
        return np.asarray(self) * self.gain

    @classmethod
    def of_squares(cls, x):
        return cls(x**2, x[0])


class Sampled(np.ndarray):
    """Arithmetic gives plain arrays."""

    def __array_wrap__(self, array, context=None, return_scalar=False):
        return 2 * np.array(array)

    def __getitem__(self, key):
        return np.array(super().__getitem__(key)) + 1


class Spin(np.ndarray):
    """Made on a buffer, with operators of its own."""

    def __new__(cls, values):
        values = np.array(values, dtype=float)
        return super().__new__(cls, values.shape, float, values)

    def __init__(self, values):
        self.length = np.linalg.norm(values)

    def __mul__(self, other):
        return Spin(np.cross(np.asarray(self), np.asarray(other)))

    def __rmul__(self, other):
        return np.ndarray.__mul__(self, other) + 5

    def sum(self):
        return super().sum() - 1


class Dispatching(np.ndarray):
    def __array_ufunc__(self, *args, **kwargs):
        return NotImplemented


def described(y):
    if isinstance(y, (tuple, list)):
        return [described(item) for item in y]
    return type(y).__name__, np.asarray(y), getattr(y, "gain", None)


def updated(t):
    whole, t[0] = t, 3.0
    t += t[::-1].copy()
    return t is whole, whole


TAGGED_USES = {
    "operators": lambda t: (t + 1, 2 / t, -t, M @ t, t * t[0], t > 0, np.asarray(t) - t),
    "ufuncs": lambda t: (np.sin(t), np.add.reduce(t), np.modf(t), np.maximum(M, t)),
    "items": lambda t: (t[0], t[0, 1], t[[0, 2]], t[...], list(t), M[0, np.argmax(t[0])]),
    "methods": lambda t: (t.T, t.real, t.copy(), t.sum(), t.mean(0), t.ravel(), t.view(), t.dot(V)),
    "conversions": lambda t: (np.array(t), np.asanyarray(t), t.view(np.ndarray), t.astype(complex)),
    "functions that keep it": lambda t: (np.diff(t), np.zeros_like(t), np.linalg.inv(t)),
    "functions that drop it": lambda t: (np.vstack([t, t]), np.where(t > 0, t, 0), np.outer(t, t)),
    "members": lambda t: (t.amplified, t.of_squares(t[0]).amplified, t.unit == 'm', isinstance(t, Tagged)),
    "copies": lambda t: (copy.copy(t), copy.deepcopy(t), t.view(Sampled)),
    "writes": updated,
}


@pytest.mark.parametrize("use", TAGGED_USES.values(), ids=TAGGED_USES)
def test_results_have_the_class_and_attributes_that_numpy_gives_them(use):
    def f(m, gain):
        return described(use(Tagged(m + 0, gain)))

    assert_same(interpreted(f, M, 2.0)(M, 2.0), f(M, 2.0))


def carried(v):
    t = Tagged(V, 0.5)
    for _ in range(30):
        t = np.sin(t) + v if t[0] > 0 else Tagged(t * v, t.gain + v[1])
    return np.sum(t.amplified)


def aliased(v):
    spin = np.ndarray.__new__(Tagged, (3,), float, w := v * 2)
    w[0] = v[1] ** 2
    return spin.amplified


CONSTANT = M.view(Sampled)
SUBCLASS_USES = {
    "own wrap and items": lambda v: (v.view(Sampled) * v, v.view(Sampled)[1:], CONSTANT * v),
    "own operators": lambda v: described((Spin(v) * V[::-1], 2 * Spin(v), Spin(v).sum())),
    "reflected first": lambda v: described((v * Spin(v), V * Spin(v), v * Spin(V))),
    "initialiser": lambda v: Spin(v).length,
    "a buffer is shared": aliased,
    "a loss": lambda v: float(np.sum(Tagged(v) ** 2)),
}


@pytest.mark.parametrize("f", SUBCLASS_USES.values(), ids=SUBCLASS_USES)
def test_subclasses_of_ndarray_are_differentiated(f):
    check_rule(f, V, order=1)


def check_compiled(f, *points):
    compiled = ad.compile(ad.value_and_grad(f))
    for x in points:
        value, gradient = compiled(x)
        assert value == pytest.approx(f(x.copy()))
        assert_gradients([gradient], f, [x])


def test_a_loop_and_a_branch_carry_an_instance():
    check_compiled(carried, V)
    assert ad.code_hlo(carried, V).count("stablehlo.sine") < 4


def test_an_instance_that_is_returned_or_kept_becomes_real():
    kept = []

    def f(v):
        kept.append(Tagged(2 * v, v[0]))
        return np.sum(kept[0] ** 2)

    assert_same(ad.gradient(f, V)[0], 8 * V)
    for t in (kept[0], ad.compile(lambda v: Tagged(2 * v, v[0]))(V)):
        assert type(t) is Tagged
        assert_same(t.amplified, 2 * V * V[0])


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (lambda v: v.view(Dispatching), "cannot become a `Dispatching`"),
        (lambda v: v.view(np.ma.MaskedArray), "cannot become a `MaskedArray`"),
        (lambda v: np.sum(Spin(v)), "would call the class's own `sum`"),
        (lambda v: np.diff(v.view(Sampled)), "would call the class's own `__getitem__`"),
        (lambda v: np.ndarray.__new__(Tagged, (2,), float, v), "a traced buffer must"),
        (lambda v: np.add(v, 1, out=Tagged(np.zeros(3))), "stored into a plain ndarray"),
    ],
)
def test_what_a_subclass_would_do_differently_is_refused(f, cause):
    with pytest.raises(ad.TracingError, match=rf"test_package_idioms.py:\d+: .*{cause}"):
        ad.pullback(f, V)


def test_plain_code_cannot_skip_an_initialiser_or_a_reflected_operator():
    with ad.with_config(auto_trace=False):
        with pytest.raises(ad.TracingError, match="would skip `Spin.__init__`"):
            ad.pullback(lambda v: v.view(Spin), V)
        with pytest.raises(ad.TracingError, match="has `__rmul__`"):
            ad.pullback(lambda v: V * (v + V.view(Spin)), V)
