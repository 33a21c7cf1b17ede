"""`scipy.special` against SciPy's values, finite differences and identities."""

import inspect
import itertools

import numpy as np
import pytest
from scipy import special

import autodiff as ad
from tests.support.references import assert_same
from tests.support.rules import check_rule, implementations_reached, interpreted, registered_by
from tracer.frontend.registry import name_of

INPUTS = {
    "a": np.array([2.3, 0.6]),
    "b": np.array([1.4, 3.1]),
    "p": np.array([0.2, 0.85]),
    "x": np.array([-1.3, 0.4]),
    "u": np.array([-0.7, 0.3]),
    "z": np.array([0.6 + 0.8j, -1.3 - 0.4j]),
}

# A line has functions, and then the arguments to give each. A semicolon starts other arguments.
TABLE = """
gammainc gammaincc chdtr chdtrc: a, b
gammaincinv gammainccinv chdtri stdtrit: a, p
betainc betaincc betaincinv betainccinv fdtri gdtrix: a, b, p
fdtr fdtrc gdtr gdtrc: a, b, 2 * p
gdtria: p, a, b
stdtr owens_t: a, x
pdtr pdtrc pdtri: 3, p
bdtr bdtrc bdtri nbdtr nbdtrc nbdtri: 2, 5, p
chndtr chndtrix: p, 3.5, b
erf erfc erfcx erfi dawsn ndtr log_ndtr wofz: z
erfcx dawsn: 8 * x
ndtri erfcinv: p
ndtri_exp: -a
voigt_profile: x, a * np.r_[1, 0.01], b
gamma loggamma rgamma digamma: z
rgamma: x - 0.7
loggamma zetac factorial: a
betaln beta poch binom: 9 * x, b
comb perm: a + 3, b
comb: a, b, repetition=True
multigammaln: a + 2, 3
polygamma: [2, 1], x
zeta: 2 * x; b, a
jv yv iv kv jve yve ive kve hankel1 hankel2 hankel1e hankel2e: 1.5, z
jv.outer: [0, 1, 2], x
jv yv struve modstruve: 0.3, a
iv kv ive kve: x, a
yn kn expn: [0, 2], a
j0 j1 i0 i1 i0e i1e np.i0: x
y0 y1 k0 k1 k0e k1e ber bei ker kei berp beip kerp keip: a
jvp yvp ivp kvp h1vp h2vp: 1, a
spherical_jn spherical_yn spherical_in spherical_kn: [0, 2], a
spherical_jn: 1, z, derivative=True
airy airye exp1 expi sici shichi fresnel spence wrightomega lambertw: z
airye exp1 expi sici spence: a
lambertw: u / 4, k=-1
ellipk ellipe: u
ellipkm1: p
ellipkinc ellipeinc ellipj: 4 * x, p
elliprc: a, x
agm: a, b
elliprf elliprd elliprg: a, b, p
elliprj: a, b, p, 2.0
hyp0f1: b, x
hyp1f1: a, b, x; 0.5, b, z
hyp2f1: a, p, b, u
hyperu: 0.5, 1.2, a
eval_legendre eval_chebyt eval_chebyu eval_laguerre eval_hermite eval_hermitenorm: [0, 5], u
eval_chebyc eval_chebys eval_sh_chebyt eval_sh_chebyu eval_sh_legendre: 3, p
eval_legendre eval_chebyt eval_chebyu: -4, u; 2.5, z
eval_gegenbauer eval_genlaguerre: 4, 0.7, u; 3, a, u
eval_jacobi: [1, 4], a, b, u
eval_jacobi eval_sh_jacobi: 3, 1.5, 0.7, u
lpmv: [-2, 1], 3, u
assoc_legendre_p: 3, [-2, 1], u, norm=True
legendre_p legendre_p_all: 3, u, diff_n=2
sph_legendre_p: 3, [-3, 1], x
sph_harm_y sph_harm_y_all: 2, 1, x, b
boxcox boxcox1p inv_boxcox inv_boxcox1p: a, u / 2 - 0.15
huber pseudo_huber: p, x
kl_div powm1: a, b
xlogy xlog1py: z, z + 3
expm1 log1p: z
cbrt exp2 exp10 cosm1 exprel round softplus: x
sindg cosdg tandg cotdg: 100 * x
np.kaiser: 5, np.sum(a)
logsumexp softmax log_softmax: z
logsumexp: np.sum(x), keepdims=True
diric: 3 * x, 4
radian: a, b, x
"""
UFUNCS = {f for f in vars(special).values() if isinstance(f, np.ufunc)}
TESTED_WITH_NUMPY = {
    *("entr", "erfinv", "expit", "gammaln", "gammasgn", "log_expit", "logit", "rel_entr"),
    *("log_softmax", "logsumexp", "softmax"),
}


def as_function(calls):
    """A function that makes all of these calls, and its inputs."""
    names = [name for name in INPUTS if name in compile(calls, "", "eval").co_names]
    function = eval(f"lambda {', '.join(names)}: [{calls}]", {"np": np, "special": special})
    return function, [INPUTS[name] for name in names]


def calls_in(line):
    names, argument_lists = line.split(": ")
    for name, arguments in itertools.product(names.split(), argument_lists.split("; ")):
        yield f"{name if 'np.' in name else 'special.' + name}({arguments})"


LINES = {line: ", ".join(calls_in(line)) for line in TABLE.strip().splitlines()}
CALLS = [call for line in LINES for call in calls_in(line)]


@pytest.mark.breadth
@pytest.mark.parametrize("line", LINES)
def test_value_and_slope_in_both_modes(line):
    function, inputs = as_function(LINES[line])
    check_rule(function, *inputs, order=1)


@pytest.mark.exhaustive
@pytest.mark.parametrize("call", CALLS)
def test_second_order_and_single_precision(call):
    function, inputs = as_function(call)
    check_rule(function, *inputs)
    narrow = [x.astype("F" if x.dtype.kind == "c" else "f") for x in inputs]
    assert_same(interpreted(function, *narrow)(*narrow), function(*narrow), 2e-5)
    scalars = [x[0].item() for x in inputs]
    assert_same(interpreted(function, *scalars)(*scalars), function(*scalars), 1e-10)


def test_the_table_reaches_every_function():
    class Stop(Exception):
        pass

    function, inputs = as_function(", ".join(CALLS))

    def traced_only(*xs):
        raise Stop(len(function(*xs)))

    with implementations_reached() as reached, pytest.raises(Stop):
        ad.gradient(traced_only, *inputs)
    registered = registered_by("tracer.frontend.scipy.special") | {
        f: x for f, x in registered_by("").items() if inspect.unwrap(f) in UFUNCS
    }
    missed = {f for f, x in registered.items() if x not in reached}
    assert {name_of(f).rpartition(".")[2] for f in missed} <= TESTED_WITH_NUMPY | {"outer"}


@pytest.mark.parametrize(
    "call",
    [
        "special.gammaincinv(a, p)",
        "special.betainc(a, b, p)",
        "special.stdtr(a, x * [1, 0])",
        "special.kv(x, a), special.iv(x, a)",
        "special.hyp1f1(a, b, x), special.zeta(b, a)",
        "special.ellipe(u), special.wofz(9 * z), special.gamma(z)",
    ],
)
def test_second_order_in_the_parameters(call):
    function, inputs = as_function(call)
    check_rule(function, *inputs)


def test_xla_runs_host_calls_in_a_batched_loop():
    def orbit(x):
        for _ in range(3):
            x = special.j0(x) + special.gammainc(x, 2) + special.powm1(x, 2) / 9
        return x

    x = np.float32([0.5, 1.5])
    values, slopes = ad.compile(ad.vmap(ad.value_and_grad(orbit)))(x)
    assert_same(values, orbit(x))
    above, below = (orbit(x.astype(float) + step) for step in (1e-6, -1e-6))
    assert_same(slopes, np.float32((above - below) / 2e-6))


def test_xla_is_accurate_in_the_tails():
    def f(p, x):
        tails = special.ndtri(p), special.erfcx(x), special.betaln(x, 0.5)
        return [*tails, special.polygamma(2, 0.3 - x[:-2])]

    p = np.array([0, 1e-300, 1e-20, 2e-3, 3e-3, 0.5, 1 - 1e-16, 1, 1.1, -0.1, np.nan])
    x = np.array([0, 1e-9, 3, 7.9, 8.1, 40, 1e12, np.nan])
    np.testing.assert_allclose(np.concatenate(ad.compile(f)(p, x)), np.concatenate(f(p, x)), 1e-12)


EDGES = [0.0, 0.3, -0.7, 1, -1, 2, -2, 2.5, -3.5, 8, 49, 1e-3, 1e3, -1e3, np.inf, -np.inf, np.nan]
IN_PLAIN_OPS = (
    "boxcox boxcox1p cbrt cosdg cosm1 cotdg erfcinv erfcx exp10 exp2 exprel huber i0 i0e i1 i1e "
    "inv_boxcox inv_boxcox1p kl_div loggamma ndtri ndtri_exp rgamma round sindg tandg"
)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", [*IN_PLAIN_OPS.split(), "betaln", "pseudo_huber"])
def test_plain_ops_at_edges(name):
    function = getattr(special, name)
    operands = np.meshgrid(*[EDGES if name in IN_PLAIN_OPS else EDGES[:-3]] * function.nin)
    got = ad.compile(lambda *xs: function(*xs))(*operands)
    np.testing.assert_allclose(got, function(*operands), 1e-11, 1e-300)


SHIFTED_LOG, ROOT = np.log(300) + np.euler_gamma, np.sqrt(np.pi / 2)


@pytest.mark.parametrize(
    ("f", "x", "slope"),
    [
        (lambda x: special.gammainc(1, x), 0.0, 1),
        (lambda a: special.gammainc(a, 0), 0.5, 0),
        (lambda a: special.gammaincc(a, 300), 1.0, special.exp1(300) + np.exp(-300) * SHIFTED_LOG),
        (lambda x: special.betainc(3, 1, x), 1.0, 3),
        (lambda a: special.betainc(a, 1, 1e-200), 1e-3, np.log(1e-200) * 1e-200**1e-3),
        (lambda x: special.gammainc(1e14, x), 1e14, 0.5e-7 / ROOT),
        (lambda x: special.betainc(1e14, 1e14, x), 0.5, 2e7 / np.sqrt(np.pi)),
        (lambda a: special.betaln(a, 1), 1e12, -1e-12),
        (lambda t: special.stdtr(np.inf, t), 0.0, 0.5 / ROOT),
        (lambda v: special.kve(v, 4), 0.5, ROOT / 2 * np.exp(8) * special.exp1(8)),
        (lambda v: special.iv(v, 2), 0.0, -special.k0(2)),
        (lambda x: special.j1(x) + special.spherical_jn(1, x), 0.0, 5 / 6),
        (ad.grad(lambda x: special.i0(x) + special.i1e(x)), 1e-15, -0.5),
        (lambda x: special.dawsn(x), 1e8, -0.5e-16),
        (lambda x: special.voigt_profile(x, 0, 1), 1.0, -0.5 / np.pi),
        (lambda power: special.boxcox(np.e, power), 0.0, 0.5),
        (lambda m: special.ellipk(m), 0.0, np.pi / 8),
        (lambda n: special.binom(n, 3), 2.0, 1 / 3),
        (lambda x: special.poch(x, 2), -3.0, -5),
        (lambda s: special.zeta(s), 0.0, -np.log(2 * ROOT)),
        (lambda x: special.eval_legendre(30, x), 1.0, 465),
    ],
)
def test_slopes_where_the_textbook_form_fails(f, x, slope):
    assert interpreted(ad.grad(f), x)(x) == pytest.approx(slope, rel=1e-11, abs=0)


@pytest.mark.parametrize(
    ("f", "error", "words"),
    [
        (lambda v: special.jv(v, 2), ad.DifferentiationError, "order of `scipy.special.jv`"),
        (lambda v: special.kv(v, 2j).real, ad.DifferentiationError, "complex argument"),
        (lambda a: special.eval_gegenbauer(2.5, a, 0.3), ad.DifferentiationError, "parameter"),
        (lambda b: special.hyp0f1(b, -900), ad.DifferentiationError, "series"),
        (lambda x: special.elliprf(x, 1, 1j).real, ad.TracingError, "complex argument"),
        (lambda a: special.multigammaln(a, 3), ValueError, "condition"),
    ],
)
def test_refusals(f, error, words):
    with pytest.raises(error, match=words):
        interpreted(ad.grad(f), 0.5)(0.5)


def test_an_order_that_is_traced_but_not_differentiated():
    slope = ad.grad(lambda x, v: special.jv(v, x))
    assert interpreted(slope, 2.0, 0.5)(2.0, 0.5) == pytest.approx(special.jvp(0.5, 2))
