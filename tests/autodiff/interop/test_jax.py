"""`from_jax` and `to_jax`, against JAX's own derivatives."""

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental.ode import odeint
from jax.interpreters import mlir
from jax.scipy.sparse.linalg import cg

import autodiff as ad
from tests.support.references import assert_gradients, assert_same, wave

X = wave(3)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


def on_host(tree):
    return jax.tree.map(lambda x: np.array(x)[()], tree)


def test_an_equinox_model():
    eqx = pytest.importorskip("equinox")
    keys, nn = jax.random.split(jax.random.key(0), 3), eqx.nn
    model = (
        nn.Conv2d(1, 2, 3, padding=1, key=keys[0]),
        nn.MultiheadAttention(2, 4, key=keys[1]),
        nn.MLP(8, 3, 5, 1, key=keys[2]),
        nn.LayerNorm(8),
    )
    images, labels = wave(5, 1, 4, 4, dtype=np.float32), np.int32([0, 1, 2, 0, 1])

    params, static = eqx.partition(model, eqx.is_array)

    def loss(params, images, labels):
        conv, attend, mlp, norm = eqx.combine(params, static)

        def logits(image):
            h = nn.MaxPool2d(2, 2)(jax.nn.gelu(conv(image))).reshape(2, 4)
            return mlp(norm(attend(h, h, h).ravel()))

        return -jax.nn.log_softmax(jax.vmap(logits)(images))[jnp.arange(5), labels].mean()

    with jax.default_matmul_precision("highest"):
        expected = jax.jit(jax.grad(loss))(params, images, labels)
        got = ad.grad(ad.from_jax(loss))(params, images, labels)
    assert_same(jax.tree.leaves(ad.to_host(got)), jax.tree.leaves(on_host(expected)), 1e-4)


def test_a_while_loop_that_jax_cannot_reverse():
    def root(x):
        return lax.while_loop(lambda y: abs(y * y - x) > 1e-14, lambda y: (y + x / y) / 2, x)

    with pytest.raises(ValueError, match="Reverse-mode"):
        jax.make_jaxpr(jax.grad(root))(2.0)
    assert ad.grad(ad.from_jax(root))(2.0) == pytest.approx(0.5 / np.sqrt(2), rel=1e-12)


@jax.custom_jvp
def straight_through(x, n):
    return jnp.round(x) * n


straight_through.defjvp(lambda xs, ts: (straight_through(*xs), ts[0] * xs[1] * jnp.cos(xs[0])))


@jax.custom_vjp
def reversed_gradient(x, scale):
    return x * scale


reversed_gradient.defvjp(
    lambda x, s: (x * s, (x, jnp.sin(s))), lambda r, d: (-d * r[0] * r[1], None)
)
scaled_slope = jax.custom_jvp(lambda x: x)
scaled_slope.defjvp(lambda xs, ts: (scaled_slope(*xs), ts[0] * jnp.array([1.0, 2, 3])))
STEERED = {
    "stop_gradient": lambda x: x * lax.stop_gradient(x),
    "stopped in a scan": lambda x: lax.scan(
        lambda c, v: (c * lax.stop_gradient(v) + v * v, c), 1.0, x
    )[0],
    "relu at zero": lambda x: jax.nn.relu(x - X[0]) ** 2 + jax.nn.relu(x - X[0]),
    "softplus": jax.jit(jax.nn.softplus),
    "custom_jvp": lambda x: jax.vmap(straight_through, (0, None))(x, 3),
    "custom_vjp": lambda x: reversed_gradient(x, 2 * x),
    "complex custom_vjp": lambda x: reversed_gradient(x * (1 + 2j), jnp.exp(1j * x)).imag,
    "solve": lambda x: jnp.linalg.solve(jnp.outer(x, x) + jnp.diag(x + 2), x),
    "stopped solve": lambda x: jnp.linalg.solve(lax.stop_gradient(jnp.diag(x + 2)), x),
    "det": lambda x: jnp.linalg.det(jnp.outer(jnp.tile(x, 2), jnp.tile(x, 2)) + jnp.eye(6)),
    "constants in a rule": lambda x: scaled_slope(x) ** 2,
    "cg from the solution": lambda x: cg(lambda v: (x + 2) * v, x, x / (x + 2), tol=1e-12)[0],
    "cg": lambda x: cg(lambda v: (x + 2) * v, x, tol=1e-12)[0],
    "ldexp": lambda x: jnp.ldexp(x, 3) * x,
    "custom_root": lambda x: lax.custom_root(
        lambda y: y**3 - x[0],
        1.0,
        lambda f, y: jnp.cbrt(lax.stop_gradient(x[0])),
        lambda g, y: y / g(1.0),
    ),
    "gammaln": lambda x: jax.scipy.special.gammaln(x + 2),
    "erfinv": lambda x: jax.scipy.special.erfinv(x / 2),
    "ours again": ad.to_jax(lambda x: x * x * ad.stop_gradient(x)),
    "checkpoint": jax.checkpoint(lambda x: jnp.sin(x) * lax.stop_gradient(x)),
}


@pytest.mark.parametrize("name", STEERED)
def test_what_steers_a_derivative_in_jax_steers_ours(name, x64):
    def f(x):
        return jnp.sum(STEERED[name](x))

    assert_same(ad.grad(ad.from_jax(f))(X), on_host(jax.jit(jax.grad(f))(X)), 1e-9)
    assert_same(ad.hessian(ad.from_jax(f), X), on_host(jax.jit(jax.jacrev(jax.grad(f)))(X)), 1e-9)


def test_an_ode_solver_with_its_own_adjoint(x64):
    def f(x):
        return odeint(lambda y, t: -y * x[0], x, jnp.array([0.0, 1.0]))[1].sum()

    assert_same(ad.grad(ad.from_jax(f))(X), on_host(jax.jit(jax.grad(f))(X)), 1e-7)


@pytest.mark.parametrize("kind", ["custom_jvp", "custom_vjp"])
def test_a_rule_that_iterates_to_a_tolerance_serves_the_other_mode(kind, x64):
    def settled(b):  # z = b + z / 3
        return lax.while_loop(
            lambda z: abs(b + z / 3 - z).max() > 1e-14, lambda z: b + z / 3, 0 * b
        )

    f = getattr(jax, kind)(settled)
    if kind == "custom_jvp":
        f.defjvp(lambda xs, ts: (settled(*xs), settled(*ts)))
    else:
        f.defvjp(lambda b: (settled(b), None), lambda _, d: (settled(d),))
    x = np.array([1.0, 2.0])
    assert_same(ad.grad(lambda x: ad.from_jax(f)(x) @ [3, 4])(x), np.array([4.5, 6]), 1e-12)
    assert_same(ad.pushforward(ad.from_jax(f), x)(x), 1.5 * x, 1e-12)


def test_a_rule_that_cannot_be_traced_matters_only_to_a_derivative():
    f = jax.custom_jvp(jnp.sin)
    f.defjvp(lambda xs, ts: 1 / 0)
    assert_same(ad.from_jax(f)(X), np.sin(X))
    with pytest.raises(ad.DifferentiationError, match="ZeroDivisionError"):
        ad.grad(ad.from_jax(f))(1.0)


def test_a_rule_sees_symbolic_zeros_and_refuses_only_what_it_must():
    @jax.custom_jvp
    def f(x, y):
        return x * y, y

    def rule(xs, ts):
        if type(ts[1]) is not jax.custom_derivatives.SymbolicZero:
            raise ValueError('"y" is fixed')
        return f(*xs), (ts[0] * 7, ts[1])

    f.defjvp(rule, symbolic_zeros=True)
    g = ad.from_jax(lambda x, y: sum(f(x, y)))
    assert ad.grad(g)(2.0, 3.0) == 7
    assert ad.grad(lambda x, y: g(x, np.sin(y)))(2.0, 3.0) == 7
    with pytest.raises(ad.DifferentiationError, match=r"test_jax.py.*`f`.*'y' is fixed"):
        ad.gradient(g, 2.0, 3.0)


def test_each_pattern_of_activity_gets_its_own_residuals():
    f = jax.custom_vjp(lambda x, y: x * y)
    f.defvjp(
        lambda x, y: (x.value * y.value, {"x": y.value} if x.perturbed else {"y": x.value}),
        lambda kept, d: (d * kept.get("x", 0), d * kept.get("y", 0)),
        symbolic_zeros=True,
    )
    g = ad.from_jax(jax.jit(f))
    assert [ad.grad(g, i)(2.0, 3.0) for i in (0, 1, 0)] == [3, 2, 3]


def test_only_jaxs_own_functions_may_take_the_bits_of_a_float(x64):
    def f(x):
        return jax.scipy.special.betaln(x, 2.0)

    assert ad.grad(ad.from_jax(f))(3.0) == pytest.approx(-1 / 3 - 1 / 4, rel=1e-12)
    with pytest.raises(ad.DifferentiationError, match="bits"):
        ad.grad(ad.from_jax(lambda x: (x.view(jnp.int64) + 1).view(x.dtype)))(3.0)


@pytest.mark.skipif(not hasattr(lax, "sinpi"), reason="only newer JAX has these")
def test_functions_that_jax_lowers_to_approximations(x64):
    def f(x):
        names = "sinpi", "cospi", "tanpi", "asinpi", "acospi", "atanpi", "exp2m1", "log2p1"
        return lax.atan2pi(x, x + 1) + sum(getattr(lax, name)(x) for name in names)

    assert ad.grad(ad.from_jax(f))(0.3) == pytest.approx(float(jax.grad(f)(0.3)), rel=1e-12)


def test_rules_hold_to_any_order():
    f = jax.custom_jvp(jnp.zeros_like)
    f.defjvp(lambda xs, ts: (f(*xs), (f(*xs) + 1) * 2 * ts[0]))
    assert ad.grad(ad.grad(ad.grad(ad.from_jax(f))))(1.0) == 8


def test_a_primitive_of_a_library_keeps_its_rule():
    rounded = jax.extend.core.Primitive("rounded")
    rounded.def_abstract_eval(lambda x: x)
    mlir.register_lowering(rounded, mlir.lower_fun(jnp.round, multiple_results=False))
    jax.interpreters.ad.defjvp(rounded, lambda t, x: t * x)
    assert ad.value_and_grad(ad.from_jax(rounded.bind))(2.25) == (2, 2.25)


def test_a_derivative_that_arrives_late_or_through_a_mutable_array_is_steered():
    def late(x):
        def step(state, _):
            a, b = state
            return (a + b * lax.stop_gradient(b), x), None

        return lax.scan(step, (0.0, 0.0), length=3)[0][0]

    def mutable(x):
        box = jax.new_ref(jnp.zeros_like(x))
        box[...] = x
        return x * lax.stop_gradient(box[...])

    assert [ad.grad(ad.from_jax(f))(3.0) for f in (late, mutable)] == [6, 3]


def test_a_large_constant_in_an_inner_function():
    table = wave(2000, dtype=np.float32)
    f = ad.from_jax(jax.jit(lambda x: lax.cond(x > 0, lambda: x * table, lambda: table - x)))
    assert_same(f(np.float32(2)), 2 * table)


def test_int64_labels_do_not_change_the_random_draws():
    def f(x, labels):
        return x * jax.random.normal(jax.random.key(0), (3,))[labels]

    args = np.float32(X), np.array([2, 0, 1])
    assert_same(ad.from_jax(f)(*args), on_host(f(*args)))
    with pytest.raises(OverflowError):
        ad.from_jax(f)(args[0], args[1] + 2**40)


def test_from_jax_is_never_stale_and_keeps_dtypes_and_static_arguments(compiles):
    def f(tree, rate, *, name):
        return {name: tree["x"] * table * rate + np.zeros(3, np.float32), "count": 3}

    for k in range(3):
        table = np.full(3, k, np.float32)
        got = ad.from_jax(f)({"x": np.float32(X)}, 0.5 + k, name="y")
        assert_same([got["y"], got["count"]], [np.float32(X) * k * (0.5 + k), 3])
    assert compiles() == 1 and not jax.enable_x64.value


def test_from_jax_stays_in_a_rolled_loop():
    def in_numpy(x, n):
        return np.sin(in_numpy(x, n - 1)) * 1.1 if n else x

    step = ad.from_jax(lambda x: jnp.sin(x) * 1.1)

    @ad.trace
    def f(x):
        for _ in range(5):
            x = step(x)
        return x.sum()

    assert ad.code_hlo(f, X).count("stablehlo.sine") == 1
    assert_gradients(ad.gradient(f, X), lambda x: in_numpy(x, 5).sum(), [X])


@ad.trace
def in_place(u, z, n):
    for i in range(1, len(u)):
        u[i] = np.tanh(u[i - 1] * u[i]) * n
    return {"loss": np.sum(np.abs(u * z**2)), "where": np.argmax(u)}


def by_hand(u, z, n):
    for i in range(1, len(u)):
        u = u.at[i].set(jnp.tanh(u[i - 1] * u[i]) * n)
    return {"loss": jnp.sum(jnp.abs(u * z**2)), "where": jnp.argmax(u)}


TRANSFORMS = {
    "plain": lambda f: f,
    "jit": jax.jit,
    "grad": lambda f: jax.grad(f, (0, 1)),
    "jit of grad": lambda f: jax.jit(jax.value_and_grad(f)),
    "forward": jax.jacfwd,
    "hessian": jax.hessian,
    "reverse twice": lambda f: jax.jacrev(jax.grad(f)),
    "grad of vmap": lambda f: jax.grad(
        lambda u, z: jax.vmap(f, (1, None))(jnp.outer(u, u), z).sum()
    ),
    "in a scan": lambda f: jax.grad(
        lambda u, z: lax.scan(lambda c, _: (c * f(c, z), None), u, length=2)[0].sum()
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_ours_under_the_transforms_of_jax(name, x64):
    args = jnp.asarray(X), jnp.asarray(wave(3, dtype=complex))
    got, expected = (
        TRANSFORMS[name](lambda u, z, f=f: f(u, z, 2)["loss"])(*args)
        for f in (ad.to_jax(in_place), by_hand)
    )
    assert_same(on_host(got), on_host(expected), 1e-10)


def test_to_jax_in_single_precision_with_a_factorisation():
    f = ad.to_jax(lambda a, s: np.linalg.slogdet(a * s + np.eye(3))[1])
    a = np.float32(wave(3, 3))
    got = jax.jit(jax.grad(f))(a, 0.5)
    assert_same(np.asarray(got), np.float32(0.5 * np.linalg.inv(a * 0.5 + np.eye(3)).T))


def test_to_jax_keeps_a_custom_adjoint():
    straight = ad.custom_adjoint(lambda x: (np.round(x), lambda d: (3 * d,)))
    assert jax.grad(ad.to_jax(straight))(0.2) == 3


def test_our_transforms_inside_jit_point_to_to_jax():
    with pytest.raises(ad.TracingError, match="to_jax"):
        jax.jit(ad.grad(np.sum))(X)
