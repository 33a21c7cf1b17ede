"""`scipy.stats`, against SciPy's values and finite differences."""

import functools
import warnings

import numpy as np
import pytest
from scipy import stats

import autodiff as ad
from tests.support.references import assert_gradients, assert_same, wave, weighted
from tests.support.rules import check_rule, implementations_reached, interpreted, registered_by
from tracer.frontend.loading import load_rules
from tracer.frontend.scipy.operands import VERSION

inf, nan = np.inf, np.nan
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::FutureWarning")

# A count is an `int`, and is not differentiated.
SHAPES = {
    **dict.fromkeys(["norm", "uniform", "expon", "cauchy", "halfcauchy", "laplace", "levy"], ()),
    **dict.fromkeys(["logistic", "rayleigh", "gumbel_l", "gumbel_r", "halfnorm", "wald"], ()),
    **dict.fromkeys(["fisk", "truncexpon", "pareto", "lomax", "powerlaw", "weibull_min"], (2.6,)),
    **dict.fromkeys(["weibull_max", "vonmises", "gamma", "invgamma", "chi2", "chi"], (2.6,)),
    **dict.fromkeys(["nakagami", "gennorm", "t", "poisson", "invweibull", "skewnorm"], (2.6,)),
    **dict.fromkeys(["lognorm", "invgauss", "exponnorm", "gompertz", "triang"], (0.35,)),
    **dict.fromkeys(["wrapcauchy", "genpareto", "genextreme", "bernoulli", "geom"], (0.35,)),
    **dict.fromkeys(["beta", "betaprime", "f", "loguniform"], (1.7, 5.5)),
    "maxwell": (),
    "erlang": (3,),
    "truncnorm": (-0.5, 1.5),
    "binom": (7, 0.35),
    "nbinom": (2.6, 0.35),
    "betabinom": (7, 1.7, 2.5),
}
INTEGRALS = {"gompertz": "mean var entropy", "exponnorm": "entropy", "wrapcauchy": "var"}
INTEGRALS |= {"invweibull": "mean var"}
# These take a loop, which is slow in NumPy, or are slow in SciPy.
LOOPS = dict.fromkeys(["invgauss", "wald", "exponnorm", "skewnorm", "geom"], "ppf isf")
LOOPS |= dict.fromkeys(["poisson", "binom", "nbinom"], "ppf isf entropy")
LOOPS |= {"betabinom": "ppf isf entropy", "vonmises": "ppf isf mean var"}


def methods_of(name):
    mass = "pmf" if isinstance(getattr(stats, name), stats.rv_discrete) else "pdf"
    everything = f"{mass} log{mass} cdf sf logcdf logsf ppf isf mean var entropy".split()
    return [x for x in everything if x not in INTEGRALS.get(name, "").split()]


def every_method(name, without=""):
    """A function of the point, the probability, `loc`, `scale` and the float shapes; those."""
    distribution, shapes = getattr(stats, name), SHAPES[name]
    counts = [x for x in shapes if type(x) is int]
    is_discrete = isinstance(distribution, stats.rv_discrete)
    q = np.array([0.21, 0.83])
    frame = {} if is_discrete else {"loc": 0.2, "scale": 1.3}
    points = np.array([0, 1, 3]) if is_discrete else distribution.ppf(q, *shapes, **frame)

    def f(x, q, loc, scale, *floats):
        x, frame = (points, {"loc": -1}) if is_discrete else (x, {"loc": loc, "scale": scale})
        first = {"ppf": [q], "isf": [q], "mean": [], "var": [], "entropy": []}
        return [
            getattr(distribution, method)(*first.get(method, [x]), *counts, *floats, **frame)
            for method in methods_of(name)
            if method not in without.split()
        ]

    return f, (points.astype(float), q, 0.2, 1.3, *shapes[len(counts) :])


def check_eagerly(f, *args, tolerance=1e-9):
    """The value and the gradient on the tape, which is the quickest way to them."""

    def loss(*xs):
        y = f(*xs)
        return weighted(y), y

    with ad.with_config(overlay_zygote_calls=False):
        (_, value), gradients = ad.withgradient(loss, *args)
    assert_same(value, f(*args), tolerance)
    direction = [wave(*np.shape(x), phase=i)[()] for i, x in enumerate(args)]
    ends = [
        weighted(f(*(x + h * t for x, t in zip(args, direction, strict=True))))
        for h in (1e-5, -1e-5)
    ]
    slope = sum(np.sum(g * t) for g, t in zip(gradients, direction, strict=True))
    np.testing.assert_allclose(slope, (ends[0] - ends[1]) / 2e-5, 2e-6, 2e-6)


@pytest.mark.breadth
@pytest.mark.parametrize("name", SHAPES)
def test_each_formula_has_scipys_value_and_slope(name):
    f, args = every_method(name, f"pdf logcdf logsf {LOOPS.get(name, '')}")
    check_eagerly(f, *args)


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore:.*operations were traced")
@pytest.mark.parametrize("name", SHAPES)
def test_each_formula_compiles_to_second_order(name):
    f, args = every_method(name)
    check_rule(f, *args, tolerance=1e-9)


def test_the_table_of_shapes_is_whole():
    from tracer.frontend.scipy.stats.formulas import TABLE

    assert {type(getattr(stats, name)) for name in SHAPES} == set(TABLE)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("uniform", []),
        ("gamma", [[0.5, 1, 2, -1, nan]]),
        ("lognorm", [[0.5, 0]]),
        ("genpareto", [[0, 0.5, -0.5, -1, inf]]),
        ("truncnorm", [[-inf, 0, 2], [1, inf, 1]]),
        # Older versions overlook an invalid shape at the quantile 0.
        ("binom", [[3, 3, 3, 2.5 if VERSION >= (1, 17) else 2], [0, 0.4, 1, 0.4]]),
    ],
)
def test_ends_and_invalid_parameters(name, shapes):
    x, q = np.array([-inf, -1, 0, 0.5, 1, 2, nan]), np.array([-1, 0, 0.3, 1, 2, nan])

    def f(x, q, *shapes):
        calls = [(m, q if m in ("ppf", "isf") else x) for m in methods_of(name)[:8]]
        return [getattr(getattr(stats, name), m)(at[:, None], *shapes) for m, at in calls]

    args = x, q, *(np.array(s, float) for s in shapes)
    assert_same(interpreted(f, *args)(*args), f(*args), 1e-12)


def test_far_tails_keep_their_digits():
    def f(x):
        return [
            *(stats.norm.logsf(x), stats.norm.logcdf(x / 4), stats.expon.logcdf(x)),
            *(stats.gumbel_r.sf(x), stats.cauchy.cdf(-1e9 * x), stats.gamma.sf(9 * x, 2)),
            *(stats.truncnorm.logsf(x, 30, 50), stats.t.logpdf(1.0, 1e9 * x)),
            *(stats.weibull_min.ppf(1e-40 * x, 2), stats.f.sf(1e12 * x, 3, 4)),
        ]

    np.testing.assert_allclose(interpreted(f, 32.0)(32.0), f(32.0), rtol=1e-12)


def test_quantiles_invert_discrete_tails_exactly():
    k = np.arange(1.0, 12)
    for name in ("binom", "geom"):
        frozen = getattr(stats, name)(*{"binom": (12, 0.5), "geom": (0.9,)}[name])
        q = frozen.cdf(k)
        np.testing.assert_array_equal(interpreted(frozen.ppf, q)(q), k)


class Ramp(stats.rv_continuous):
    def _pdf(self, x, a):
        return np.where(x < 1, a * x ** (a - 1), 0.0)


class Sigmoid(stats.rv_continuous):
    def _pdf(self, x, a):
        return a * np.exp(-x) / (1 + np.exp(-x)) ** (a + 1)

    def _cdf(self, x, a):
        return (1 + np.exp(-x)) ** -a


class Wider(type(stats.norm)):
    def _logpdf(self, x):
        return -x * x / 8 - 0.5 * np.log(8 * np.pi)


class Counts(stats.rv_discrete):
    def _pmf(self, k, p):
        return (1 - p) * p**k


RAMP, SIGMOID, WIDER, COUNTS = Ramp(0, a=0, b=1), Sigmoid(), Wider(), Counts()
V, W, M = wave(7) + 1.5, wave(7, phase=1) + 1.5, wave(4, 5) + 1.5
GAPS = np.where(wave(4, 5, phase=2) > 0.8, nan, 0)
COV = np.array([[2.0, 0.3, -0.2], [0.3, 1.0, 0.1], [-0.2, 0.1, 1.5]])
POINTS, P, COUNT = (
    wave(4, 3),
    np.array([0.2, 0.5, 0.3]),
    np.array([[1, 2, 3], [0, 6, 0], [1, 1, 1]]),
)
FROZEN, NORMAL, KDE = (
    stats.gamma(2.0, scale=3),
    stats.multivariate_normal(P, COV),
    stats.gaussian_kde(W),
)
mvn, mvt, Covariance = stats.multivariate_normal, stats.multivariate_t, stats.Covariance


def fields(result):
    return (*result, *([result.intercept_stderr] if len(result) == 5 else []))


# fmt: off
CALLS = {
    "keywords": (lambda a: stats.gamma.logpdf(x=V, a=a, scale=a) + stats.poisson.pmf(k=2, mu=a), 1.3),
    "broadcast": (lambda m, s: stats.norm.logpdf(V, m[:, None], s), P, W),
    "frozen": (lambda a: (stats.beta(a, b=2).pdf(0.3), stats.genpareto(-a).b), 1.3),
    "frozen outside": (lambda x: FROZEN.logpdf(x), V),
    "summaries": (lambda s: [(d := stats.lognorm(s, 1, s)).std(), d.median(), *d.interval(0.9)], 0.4),
    "stats": (lambda a: (*stats.gamma.stats(a, 0, a, "mvsk"), stats.gamma.moment(3, a, a)), 1.3),
    "by selections": (lambda c: stats.trapezoid.pdf([0.1, 0.5, 0.9, 0.3, 0.95], c, 0.8), 0.2),
    "support": (lambda a: stats.truncnorm.support(-a, a, a, a), 1.3),
    "nnlf": (lambda t: (stats.gamma.nnlf(t, V), stats.expon.nnlf(9 * t[1:], V)), P),
    "rvs": (lambda a: stats.lognorm.rvs(a, a, scale=a, size=(2, 3), random_state=1), 0.4),
    "rvs by quantile": (lambda a: stats.weibull_min(a).rvs(3, np.random.default_rng(0)), 1.3),
    "no shape": (lambda c: [stats.genextreme.logpdf(V, c), stats.genpareto.ppf(P, c)], 0.0),
    "centre": (lambda x: [stats.gennorm.cdf(x, 4), stats.skewnorm.cdf(x, x), stats.laplace.sf(x)], 0.0),
    "endless cut": (lambda m, s: stats.truncnorm.logpdf(V, -m / s, (inf - m) / s, m, s), 0.4, 1.3),
    "endless bins": (lambda m, s: np.diff(stats.norm.cdf([-inf, 0, 1, inf], m, s)), 0.4, 1.3),
    "zero datum": (lambda s: stats.weibull_min.logsf([0, 1], s / 2, scale=s), 1.3),
    "selection": (lambda x: stats.gamma.logpdf(x[x > 1], x[0]).sum(), V),
    "not in the table": (lambda x, c: (stats.genlogistic.logpdf(x, c), stats.bradford.cdf(x / 3, c)), V, 1.3),
    "subclass": (lambda q, a: (SIGMOID.logpdf(q, a, a), SIGMOID.isf(q, a)), P, 1.3),
    "subclass of a row": (lambda x: (WIDER.logpdf(x), WIDER.cdf(x)), V),
    "density only": (lambda s: (RAMP.cdf(P, 2.0, scale=s), RAMP.mean(2.0, scale=s)), 1.3),
    "masses only": (lambda p: (COUNTS.logpmf([0, 2], p), COUNTS.cdf([0, 3], p)), 0.4),
    "mvn": (lambda x, m, c: mvn.logpdf(x, m, c), POINTS, P, COV),
    "mvn forms": (lambda v: [mvn.pdf(v, v, v[0]), mvn.pdf(P, cov=v, mean=P), mvn.pdf(V, v[0], v[1])], P),
    "mvn frozen": (lambda c: [(d := mvn(P, c)).pdf(POINTS), d.entropy(), d.cov, mvn.entropy(cov=c)], COV),
    "mvn frozen outside": (lambda x: NORMAL.logpdf(x), POINTS),
    "mvn singular": (lambda v: mvn.logpdf([v, P], None, np.outer(v, v), True), wave(3)),
    "mvn factors": (
        lambda c: [
            mvn.logpdf(POINTS, P, Covariance.from_precision(c)),
            mvn(P, Covariance.from_cholesky(np.tril(c))).logpdf(POINTS),
            mvn.logpdf(POINTS, P, Covariance.from_diagonal(np.diag(c))),
            mvn.logpdf(POINTS, P, Covariance.from_eigendecomposition(np.linalg.eigh(c))),
        ],
        COV,
    ),
    "mvt": (lambda m, s: [mvt.logpdf(POINTS, m, s, 3 * s), mvt.pdf(P, m, df=s), mvt.entropy(None, s * COV, s)[()]], P, 1.3),
    "mvt frozen": (lambda c, df: [(d := mvt(P, c, df)).pdf(POINTS), d.entropy()[()]], COV, 4.5),
    "dirichlet": (lambda x, a: [stats.dirichlet.pdf(x, a), stats.dirichlet(a).logpdf(P), stats.dirichlet.entropy(a)], P[:2], V[:3]),
    "multinomial": (lambda w: [(d := stats.multinomial(6, w / w.sum())).pmf(COUNT), d.mean(), d.cov()], P),
    "kde": (lambda x, h: [stats.gaussian_kde(x, h)(P), KDE.logpdf(x), KDE.pdf(x)], V, 0.4),
    "kde weighted": (lambda x, w: stats.gaussian_kde(x, "silverman", w).logpdf(POINTS[:2]), wave(2, 7), W),
    "zscore": (lambda x: [stats.zscore(x, 1, 1), stats.zscore(x + GAPS, nan_policy="omit"), stats.zmap(V[:5], x)], M),
    "sem": (lambda x: [stats.sem(x, None), stats.variation(x + GAPS, 1, "omit", keepdims=True)], M),
    "shape": (lambda x: [stats.skew(x, bias=False), stats.kurtosis(x, 1, False, False), stats.skew(x + GAPS)], M),
    "moment": (lambda x: [stats.moment(x, [1, 3]), stats.moment(x, order=2, center=1.0)], M),
    "describe": (lambda x: tuple(stats.describe(x))[1:], V),
    "means": (lambda x, w: [stats.gmean(x), stats.hmean(x, weights=w), stats.pmean(x, 3)], V, W),
    "entropy": (lambda p, q: [stats.entropy(p, base=2), stats.entropy(p, q)], V, W),
    "transforms": (lambda x, a: [stats.boxcox(x, a), stats.yeojohnson(x - 1.5, a)], V, 0.3),
    "pearsonr": (lambda x, y: fields(stats.pearsonr(x, y)) + fields(stats.pearsonr(x, y, alternative="less")), V, W),
    "linregress": (lambda x, y: fields(stats.linregress(x, y)), V, W),
    "ranks": (lambda x: [stats.rankdata(np.round(2 * x), m, axis=0) for m in ("average", "min", "max", "dense", "ordinal")], M),
    "mode": (lambda x: tuple(stats.mode(x[[0, 1, 1, 2]])), M),
    "spread": (lambda x: [stats.iqr(x, 1, scale="normal"), stats.median_abs_deviation(x), stats.trim_mean(x, 0.2, 1)], M),
}
# fmt: on


@functools.cache
def reached_by(name):
    f, *args = CALLS[name]
    with implementations_reached() as reached:
        check_eagerly(f, *args)
    return reached


@pytest.mark.parametrize("name", CALLS)
def test_calls(name):
    reached_by(name)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", CALLS)
def test_calls_compile_to_second_order(name):
    check_rule(*CALLS[name], tolerance=1e-9, order=1 if name in ("centre", "mvn singular") else 2)


def test_every_rule_is_reached():
    load_rules()
    with implementations_reached() as reached:
        for f, args in map(every_method, ("expon", "bernoulli")):
            check_eagerly(f, *args)
    reached = reached.union(*map(reached_by, CALLS))
    rules = registered_by("tracer.frontend.scipy.stats")
    assert not [key for key, rule in rules.items() if rule not in reached]


def test_second_derivatives_at_repeated_eigenvalues_and_through_a_root():
    check_rule(lambda c: mvn.logpdf(P, cov=c), np.eye(3))
    check_rule(lambda q, a: SIGMOID.ppf(q, a), 0.3, 1.3)


def test_a_mass_of_zero_keeps_its_slope():
    def f(p):
        return stats.binom.pmf(1, 5, p) + 10 * stats.poisson.pmf(1, p)

    assert interpreted(ad.grad(f), 0.0)(0.0) == pytest.approx(15)


def test_invalid_parameters_have_no_finite_slope():
    f = ad.grad(lambda s: stats.norm.logpdf(1.0, 0.0, s))
    assert np.isnan(interpreted(f, -1.0)(-1.0))


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: mvn.logpdf(P, P, -x), ValueError),
        (lambda x: mvn.logpdf(P, P, x * np.ones((3, 3))), np.linalg.LinAlgError),
        (lambda x: stats.dirichlet.logpdf(2 * x * P, V[:3]), ValueError),
        (lambda x: stats.sem(x + GAPS, None, nan_policy="raise"), ValueError),
        (lambda x: stats.norm.pdf(x, width=2), TypeError),
        (lambda x: RAMP.cdf(0.5, x), ad.TracingError),
        (lambda x: stats.exponnorm.entropy(x), ad.TracingError),
    ],
)
def test_errors(f, error):
    with pytest.raises(error):
        interpreted(f, 1.0)(1.0)


def test_compiled_in_a_loop_under_vmap_and_in_single_precision():
    def f(t):
        total = 0.0
        for x in V:
            total += stats.t(3 + t[0], t[1], t[2]).logpdf(x)
        return total + mvn(t, COV).logpdf(P) + stats.invgauss.ppf(0.3, t[0])

    batch = np.array([P, P + 0.5], np.float32)
    with warnings.catch_warnings(action="error"):
        gradients = ad.compile(ad.vmap(ad.grad(f)))(batch)
    assert gradients.dtype == np.float32
    assert_gradients([gradients[1].astype(float)], f, [batch[1].astype(float)], 1e-5)


def test_draws_are_new_in_each_trip_and_each_call():
    def walk(rng):
        def f(s):
            total = 0.0
            for _ in range(3):
                total = 2 * total + stats.norm.rvs(1.0, s, random_state=rng)
            return total

        return f

    compiled, plain = ad.compile(walk(np.random.default_rng(0))), walk(np.random.default_rng(0))
    np.testing.assert_allclose([compiled(2.0), compiled(2.0)], [plain(2.0), plain(2.0)])


def test_calls_on_constants_stay_in_a_compiled_branch():
    def f(x):
        if x[0] > 0:
            weights = stats.norm(1, 2).pdf(W) * stats.poisson.pmf(1, W) * stats.gamma.std(x[1])
            return stats.pearsonr(x, weights).statistic + stats.linregress(W, x).slope
        return x[1]

    check_rule(f, V, order=1)


def test_draws_on_constants_are_not_taken_for_constants():
    def walk(rng):
        def f(x):
            for _ in range(3):
                x = 2 * x + mvn.rvs(P, random_state=rng)[0] + FROZEN.rvs(random_state=rng)
            return x

        return f

    with warnings.catch_warnings(action="ignore"):
        value, _ = ad.withgradient(walk(np.random.default_rng(0)), 1.0)
    assert value == pytest.approx(walk(np.random.default_rng(0))(1.0))


@pytest.mark.parametrize("name", ["linregress", "shape", "moment", "describe", "spread"])
def test_dtypes_for_single_precision(name):
    f, *args = CALLS[name]
    args = [x.astype(np.float32) for x in args]
    assert_same(interpreted(f, *args)(*args), f(*args), 1e-4)


def test_a_formula_with_cases_that_no_element_is_in():
    check_eagerly(lambda df: stats.t.stats(df, moments="sk"), 6.5)
