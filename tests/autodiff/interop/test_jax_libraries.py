"""Libraries that are written in JAX, through `from_jax`, against `jax.grad`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autodiff as ad
from tests.support.references import assert_same, wave

dfx, eqx, lx, optx, numpyro = map(
    pytest.importorskip, ["diffrax", "equinox", "lineax", "optimistix", "numpyro"]
)
dist = numpyro.distributions

P = np.array([1.1, 0.4, 0.7])
TIMES = np.linspace(0.2, 1.0, 4)


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


def predators(t, y, p):
    return jnp.stack([p[0] * y[0] - p[1] * y[0] * y[1], y[0] * y[1] - p[2] * y[1] + jnp.sin(t)])


def adaptive():
    return dfx.PIDController(rtol=1e-6, atol=1e-8)


def ode(p, solver=None, *, t1=1.0, dt0=0.1, **options):
    term, solver = dfx.ODETerm(predators), solver or dfx.Tsit5()
    return dfx.diffeqsolve(term, solver, 0.0, t1, dt0, p[:2] + 0.5, p, **options)


def saved(p, solver=None, **options):
    saveat = dfx.SaveAt(ts=jnp.asarray(TIMES))
    return ode(p, solver, saveat=saveat, stepsize_controller=adaptive(), dt0=None, **options).ys


def bouncing(p):
    event = dfx.Event(lambda t, y, args, **_: y[0], optx.Newton(1e-10, 1e-10))
    term = dfx.ODETerm(lambda t, y, p: jnp.stack([y[1], -p[0] - p[1] * y[1]]))
    start = jnp.stack([p[2], 0.0])
    found = dfx.diffeqsolve(term, dfx.Tsit5(), 0.0, 9.0, 0.1, start, p, event=event)
    return found.ts[0] + found.ys[0]


def noisy(p):
    path = dfx.VirtualBrownianTree(0.0, 1.0, 1e-2, (), jax.random.key(0))
    noise = dfx.ControlTerm(lambda t, y, p: p[1] * y, path)
    terms = dfx.MultiTerm(dfx.ODETerm(lambda t, y, p: -p[0] * y), noise)
    return dfx.diffeqsolve(terms, dfx.Heun(), 0.0, 1.0, 0.1, p[2], p).ys


def steady(p):
    return dfx.diffeqsolve(
        *(dfx.ODETerm(lambda t, y, p: p[0] - p[1] * y**3), dfx.Tsit5(), 0.0, jnp.inf, None, 1.0, p),
        stepsize_controller=adaptive(),
        event=dfx.Event(dfx.steady_state_event()),
        adjoint=dfx.ImplicitAdjoint(),
    ).ys


def matrix(p):
    return jnp.outer(p, p) + jnp.diag(p + 1)


def solved(solver, *tags, of=matrix):
    def solution(p):
        a = of(p)
        b = jnp.cos(jnp.resize(p, len(a))).astype(a.dtype)
        return lx.linear_solve(lx.MatrixLinearOperator(a, tags), b, solver).value

    return solution


def matrix_free(p):
    operator = lx.FunctionLinearOperator(
        lambda v: p * (p @ v) + (p + 1) * v, jax.eval_shape(lambda: p), lx.positive_semidefinite_tag
    )
    return lx.linear_solve(operator, jnp.cos(p), lx.CG(1e-12, 1e-12)).value


def tall(p):
    return jnp.vander(jnp.append(p, 2.0), 3)


def cubic(y, p):
    return y**3 + matrix(p) @ y - p


def misfit(y, p):
    return y[0] * jnp.exp(-y[1] * TIMES) - (p[0] + p[1] * TIMES) / (1 + p[2] * TIMES**2)


def bowl(y, p):
    return jnp.sum(jnp.cosh(y - p) + 0.1 * y**4) + p[0] * y[0] * y[1] / 4


def optimum(find, f, solver, size=3, **options):
    return lambda p: find(f, solver(1e-10, 1e-10), jnp.ones(size), p, **options).value


def schools(groups, y):
    mean = numpyro.sample("mean", dist.Normal(0, 5))
    spread = numpyro.sample("spread", dist.HalfCauchy(5))
    with numpyro.plate("schools", 3):
        effect = numpyro.sample("effect", dist.StudentT(4, mean, spread))
    noise = numpyro.sample("noise", dist.Gamma(2, 1))
    numpyro.sample("y", dist.Normal(effect[groups], noise), obs=y)


def mixed(groups, y):
    weights = numpyro.sample("weights", dist.Dirichlet(jnp.ones(3)))
    factor = numpyro.sample("factor", dist.LKJCholesky(3, 2.0))
    centres = numpyro.sample("centres", dist.MultivariateNormal(jnp.zeros(3), scale_tril=factor))
    cuts = numpyro.sample("cuts", dist.ImproperUniform(dist.constraints.ordered_vector, (), (2,)))
    share = numpyro.sample("share", dist.Beta(2, 3))
    mixture = dist.MixtureSameFamily(dist.Categorical(weights), dist.Normal(centres, share))
    numpyro.sample("y", mixture, obs=y)
    numpyro.sample("grade", dist.OrderedLogistic(y * share, cuts), obs=groups)
    numpyro.sample("count", dist.NegativeBinomial2(jnp.exp(centres[groups]), share), obs=groups)
    numpyro.sample("cut off", dist.TruncatedNormal(centres[0], share, low=-3.0), obs=y)


CASES = {
    "Tsit5, adaptive": saved,
    "Euler": lambda p: ode(p, dfx.Euler()).ys,
    "Dopri8, dense": lambda p: ode(
        p, dfx.Dopri8(), saveat=dfx.SaveAt(dense=True), max_steps=16
    ).evaluate(0.55),
    "Heun, each step": lambda p: ode(p, dfx.Heun(), saveat=dfx.SaveAt(steps=True)).ys[:10],
    "Kvaerno3": lambda p: saved(p, dfx.Kvaerno3()),
    "the final time": lambda p: ode(p, dfx.Bosh3(), t1=p[0], stepsize_controller=adaptive()).ys,
    "BacksolveAdjoint": lambda p: saved(p, adjoint=dfx.BacksolveAdjoint()),
    "DirectAdjoint": lambda p: ode(p, dfx.Heun(), adjoint=dfx.DirectAdjoint(), max_steps=16).ys,
    "ImplicitAdjoint": steady,
    "an event": bouncing,
    "an SDE": noisy,
    "a batch of solves": lambda p: jax.vmap(saved)(jnp.stack([p, p / 2])),
    "LU": solved(lx.LU()),
    "Cholesky": solved(lx.Cholesky(), lx.positive_semidefinite_tag),
    "QR": solved(lx.QR(), of=tall),
    "SVD": solved(lx.SVD(), of=lambda p: tall(p).T),
    "Tridiagonal": lambda p: (
        lx.linear_solve(lx.TridiagonalLinearOperator(p + 2, p[1:], p[:2] ** 2), p).value
    ),
    "CG, with no matrix": matrix_free,
    "GMRES": solved(
        lx.GMRES(1e-12, 1e-12), of=lambda p: matrix(p) + jnp.triu(p * jnp.ones((3, 3)))
    ),
    "BiCGStab": solved(lx.BiCGStab(1e-12, 1e-12)),
    "LSMR": solved(lx.LSMR(1e-12, 1e-12), of=tall),
    "a complex system": lambda p: solved(lx.LU(), of=lambda p: matrix(p) + 1j * p)(p).imag,
    "a batch of systems": lambda p: jax.vmap(matrix_free)(jnp.stack([p, p / 2])),
    "Newton": optimum(optx.root_find, cubic, optx.Newton),
    "Bisection": lambda p: (
        optx.root_find(
            *(lambda y, p: y**3 - p.sum(), optx.Bisection(1e-12, 1e-12), 1.0, p),
            options={"lower": 0.0, "upper": 3.0},
        ).value
    ),
    "a fixed point": optimum(
        optx.fixed_point, lambda y, p: jnp.cos(p * y) / 2, optx.FixedPointIteration
    ),
    "LevenbergMarquardt": optimum(optx.least_squares, misfit, optx.LevenbergMarquardt, 2),
    "Dogleg": optimum(optx.least_squares, misfit, optx.Dogleg, 2),
    "BFGS": optimum(optx.minimise, bowl, optx.BFGS),
    "through the iterations": optimum(
        optx.root_find, cubic, optx.Newton, adjoint=optx.RecursiveCheckpointAdjoint()
    ),
}
QUICK = {"Tsit5, adaptive", "CG, with no matrix", "Newton"}


def cases(names, quick=()):
    return [x if x in quick else pytest.param(x, marks=pytest.mark.exhaustive) for x in names]


def loss_of(name):
    return lambda p: jnp.sum(jnp.sin(CASES[name](p)))


def on_host(tree):
    return jax.tree.map(lambda x: np.array(x)[()], tree)


@pytest.mark.parametrize("name", cases(CASES, QUICK))
def test_value_and_gradient(name):
    f = loss_of(name)
    expected = on_host(jax.jit(jax.value_and_grad(f))(P))
    assert_same(ad.value_and_grad(ad.from_jax(f))(P), expected, 1e-8)


@pytest.mark.parametrize("name", cases(["CG, with no matrix", "Newton"]))
def test_forward_mode_and_second_derivatives(name):
    f = loss_of(name)
    ours = ad.from_jax(f)
    gradient, hessian = on_host(jax.jit(lambda p: (jax.grad(f)(p), jax.hessian(f)(p)))(P))

    def slope(p):
        return ad.pushforward(ours, p)(P)

    assert_same(slope(P), gradient @ P, 1e-8)
    assert_same(ad.hessian(ours, P), hessian, 1e-8)
    assert_same(ad.pushforward(slope, P)(P), P @ hessian @ P, 1e-8)


@pytest.mark.exhaustive
def test_a_solve_that_jax_differentiates_only_forwards():
    def f(p):
        return saved(p, adjoint=dfx.ForwardMode()).sum()

    assert_same(ad.grad(ad.from_jax(f))(P), on_host(jax.jit(jax.jacfwd(f))(P)), 1e-8)


@pytest.mark.exhaustive
def test_a_neural_ode_with_its_data_as_arguments_under_compile():
    model = eqx.nn.MLP(2, 2, 8, 1, jnp.tanh, key=jax.random.key(0))
    params, static = eqx.partition(model, eqx.is_array)

    def loss(params, times, data):
        term = dfx.ODETerm(lambda t, y, _: eqx.combine(params, static)(y))
        found = dfx.diffeqsolve(
            *(term, dfx.Tsit5(), times[0], times[-1], times[1] - times[0], data[0]),
            saveat=dfx.SaveAt(ts=times),
            stepsize_controller=adaptive(),
        )
        return jnp.mean((found.ys - data) ** 2)

    args = params, TIMES, wave(4, 2)
    got, expected = ad.compile(ad.grad(ad.from_jax(loss)))(*args), jax.jit(jax.grad(loss))(*args)
    assert_same(jax.tree.leaves(ad.to_host(got)), jax.tree.leaves(on_host(expected)), 1e-8)


@pytest.mark.exhaustive
def test_a_solve_that_fails_raises_the_librarys_error():
    with pytest.raises(RuntimeError, match="maximum number of solver steps"):
        ad.grad(ad.from_jax(lambda p: ode(p, dfx.Euler(), max_steps=3).ys.sum()))(P)


@pytest.mark.parametrize("model", cases([schools, mixed], [schools]))
def test_a_log_density_on_unconstrained_parameters(model):
    shapes = {"mean": (), "spread": (), "effect": (3,), "noise": ()}
    if model is mixed:
        shapes = {"weights": (2,), "factor": (3,), "centres": (3,), "cuts": (2,), "share": ()}
    point = {
        name: np.cos(np.arange(3.0) + len(name))[: s[0]] if s else 0.3 for name, s in shapes.items()
    }
    data = np.array([0, 1, 2, 1, 0]), wave(5)

    def energy(point, *data):
        return numpyro.infer.util.potential_energy(model, data, {}, point)

    expected = on_host(jax.jit(jax.value_and_grad(energy))(point, *data))
    got = ad.value_and_grad(ad.from_jax(energy))(point, *data)
    assert_same(jax.tree.leaves(on_host(got)), jax.tree.leaves(expected), 1e-9)
