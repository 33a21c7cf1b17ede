"""`scipy.linalg` and the general eigenproblem, against the library and finite differences."""

# ruff: noqa: E501

import re
import warnings
from unittest import mock

import numpy as np
import pytest
import scipy.linalg as sl
from numpy.linalg import LinAlgError

import autodiff as ad
from tests.support.references import (
    assert_gradients,
    assert_same,
    finite_differences,
    leaves,
    wave,
    weighted,
)
from tests.support.rules import check_rule, interpreted, registered_by
from tracer.frontend.scipy.operands import VERSION

EYE = np.eye(3)
INPUTS = {
    "a": wave(3, 3) + 0.5 * EYE,
    "b": wave(3, 3, phase=1) + 2.5 * EYE,  # both of its triangles are positive definite
    "z": wave(3, 3, dtype=complex) + 3 * EYE,
    "y": wave(3, 3, phase=2, dtype=complex),
    "tall": wave(4, 3, phase=3),
    "wide": wave(2, 3, phase=1, dtype=complex),
    "stack": wave(2, 3, 3, phase=2) + 2.5 * EYE,
    "u": wave(3, phase=4),
    "v": wave(5, phase=5),
    "w": wave(3, phase=6, dtype=complex),
    "band": wave(4, 5, phase=1),
    "half": wave(3, 5, dtype=complex) + np.array([[0], [0], [6]]),
    "eye": EYE,
    "t": np.float64(0.3),
}
NAMESPACE = {
    **{name: getattr(sl, name) for name in sl.__all__ if not name.startswith("_")},
    "np": np,
    "EYE": EYE,
    "FACTORS": sl.lu_factor(INPUTS["a"]),
    "H": lambda x: x + x.conj().mT,
    "sizes": lambda parts: [abs(x) for x in leaves(parts)],
    # Under `compile`, a dtype that depends on values is fixed.
    "cx": lambda parts: [x + 0j for x in leaves(parts)],
}

# One case for each rule and each route to it, to second order.
CORE = """
np.linalg.eig(y); cx(np.linalg.eig(a)); sizes(eig(a, b, left=True))
solve_banded((2, 1), band, v); cholesky_banded(half)
expm(9 * a); sqrtm(eye); logm(eye); fractional_matrix_power(z, t); polar(eye); polar(wide)
solve_sylvester(a, b[:2, :2], tall[:3, :2]); eigh_tridiagonal(v, band[0, 1:], False, "i", (1, 2))
solve_continuous_are(y, wide.T, H(z), H(b[:2, :2]), s=0.1 * tall[:3, :2])
solve_discrete_are(a, wide.T, H(b), H(z[:2, :2]), b, 0.1 * tall[:3, :2])
"""
# The other functions, and their keywords.
REST = """
cx(np.linalg.eigvals(stack)); eig(y, left=True); eigvals(a, b); eigvals(a, homogeneous_eigvals=True)
sizes(eigh(y, z, lower=False, subset_by_index=(1, 2))); sizes(eigh(a, b, type=3)); eigvalsh(y, z, type=2)
sizes(eig_banded(half)); eigvals_banded(band, True, select="i", select_range=(0, 1))
eigvalsh_tridiagonal(u, v[:2]); sizes(eigh(a)); eigh(a, driver="evd"); eigh(a, b); eigh(a, b, subset_by_index=[0, 1])
eigh(a, lower=False, subset_by_index=[1, 2]); eig_banded(band); eig_banded(band, select="i", select_range=[1, 3])
svd(tall, False, lapack_driver="gesvd"); np.where(issymmetric(H(a)) & ~ishermitian(y, rtol=0.1), a, 0)
solve(z, u, assume_a="pos"); solve(z, a, True, assume_a="her"); solve(z, w, assume_a="sym")
solve(a, u, assume_a="upper triangular"); solve(a, b, transposed=True); solve(t, u)
solve(a, u, assume_a="diagonal"); solve(a, u, assume_a="tridiagonal"); inv(y)
solve_triangular(z, u, "C"); cho_solve(cho_factor(z), u); cholesky(b, lower=True); cho_factor(b)[0]
lu(y); lu(tall, permute_l=True); lu(wide, p_indices=True); lu_solve(lu_factor(y), u, trans=2)
lu_solve(FACTORS, u); lu_solve(FACTORS, y, 1); det(y); w / norm(w); a / norm(a, 1)
pinv(tall, atol=0.9, return_rank=True); pinvh(y, lower=False); lstsq(tall, band[:, :2]); lstsq(tall.T, u)
qr(tall, mode="economic", pivoting=True); qr(wide, mode="r"); qr_multiply(tall, u, "left")
rq(wide, mode="economic"); rq(tall); sizes(svd(tall, False)); svdvals(wide)
polar(tall, "left"); orthogonal_procrustes(y, z)
solve_banded((1, 1), half, v); solve_banded((0, 2), half, band.T); solveh_banded(half, v)
solveh_banded(half[:0:-1], v, lower=True); cholesky_banded(half[::-1], lower=True); cho_solve_banded((half, False), v)
expm(stack); expm_frechet(a, y); cosm(a); sinm(y); tanm(a); coshm(a); sinhm(y); tanhm(a); expm(a[:1, :1])
sqrtm(b).real; sqrtm(y); logm(z); fractional_matrix_power(b, -2); funm(a, np.sin)
solve_continuous_lyapunov(z, y); solve_discrete_lyapunov(0.3 * y, z); solve_discrete_lyapunov(0.3 * y, z, "bilinear")
toeplitz(w); toeplitz(u, v); circulant(u); hankel(u, v); companion(v); leslie(u, v[:2]); fiedler(u)
fiedler_companion(v); block_diag(a, u, t, [[1, 2]]); khatri_rao(a, wide); diagsvd(u, 4, 3)
convolution_matrix(v[:4], 3, "same"); convolution_matrix(u, 5, "valid")
solve_toeplitz((u, w), a); matmul_toeplitz((v, u), a); solve_circulant(a, u, outaxis=1)
"""
BATCHED = """
solve(stack, u); solve(stack, a, assume_a="pos"); inv(stack, assume_a="sym", lower=True)
solve(a, u, assume_a="lower triangular", transposed=True); solve(z.real, u, assume_a="sym", transposed=True)
lu_solve(lu_factor(stack), a); list(lstsq(stack, u)); pinv(stack); solve_banded((1, 1), stack, u)
cholesky_banded(stack + [[0], [0], [5]]); sizes(eigh(a, stack)); eigvals(stack, b); sqrtm(stack).real
list(polar(stack)); solve_sylvester(stack, b, a); toeplitz(tall); companion(tall); block_diag(stack, a)
solve_toeplitz(tall, u); solve_discrete_are(stack, a, EYE, EYE); list(qr(stack, pivoting=True))
list(eigh_tridiagonal(tall, tall[:, 1:])); fractional_matrix_power(stack, t).real; rq(stack, mode="r")
"""
VALUES_ONLY = "schur(a); schur(a, 'complex', sort='rhp'); rsf2csf(*schur(b)); hessenberg(z, True)"
VARYING = """
sizes(null_space(tall.T)); sizes(null_space(a - a.mean(0))); sizes(orth(tall[:, :2] @ a[:2]))
eigh(b, subset_by_value=(2, np.inf)); eigh_tridiagonal(u, v[:2], select="v", select_range=(0, 9))
"""


def cases(table):
    return re.split(r"; |\n", table.strip())


def each(*tables):
    return pytest.mark.parametrize("expression", [x for table in tables for x in cases(table)])


def as_function(expression):
    names = [name for name in INPUTS if re.search(rf"(?<![\w.\"]){name}\b(?![=\"])", expression)]
    function = eval(f"lambda {', '.join(names)}: {expression}", NAMESPACE)
    return function, *(INPUTS[name] for name in names)


def library(f, *args):
    with warnings.catch_warnings(action="ignore"):
        return f(*args)


@each(CORE)
def test_rules_to_second_order(expression):
    check_rule(*as_function(expression))


@pytest.mark.breadth
@each(REST)
def test_values(expression):
    f, *args = as_function(expression)
    assert_same(interpreted(f, *args)(*args), library(f, *args), 1e-10)


@pytest.mark.exhaustive
@each(REST)
def test_the_rest_to_second_order(expression):
    check_rule(*as_function(expression))


@pytest.mark.exhaustive
@pytest.mark.skipif(VERSION < (1, 17), reason="SciPy takes no batches")
@each(BATCHED)
def test_batches(expression):
    check_rule(*as_function(expression))


@pytest.mark.exhaustive
@each(CORE, REST)
def test_single_precision(expression):
    f, *args = as_function(expression)
    args = [x.astype("F" if x.dtype.kind == "c" else "f") for x in args]
    assert_same(interpreted(f, *args)(*args), library(f, *args), 2e-3)


@pytest.mark.exhaustive
@each(CORE, REST)
def test_compiled_under_vmap(expression):
    f, *args = as_function(expression)
    both = ad.value_and_grad(lambda xs: weighted(f(*xs)))
    items = [args, [0.97 * x for x in args]]
    got = ad.compile(ad.vmap(both))([np.stack(xs) for xs in zip(*items, strict=True)])
    one = interpreted(both, args)
    expected = zip(*(leaves(one(xs)) for xs in items), strict=True)
    assert_same(leaves(got), [np.stack(ys) for ys in expected], 1e-8)


@each(VALUES_ONLY)
def test_forms_without_a_derivative(expression):
    f, *args = as_function(expression)
    assert_same(interpreted(f, *args)(*args), f(*args))
    with pytest.raises(ad.DifferentiationError, match=r"scipy\.linalg"):
        ad.gradient(lambda *xs: weighted(f(*xs)), *args)


@each(VARYING)
def test_results_whose_size_depends_on_values(expression):
    f, *args = as_function(expression)
    check_rule(lambda *xs: sum(np.sum(y**3) for y in leaves(f(*xs))), *args, order=1)


def test_the_tables_reach_every_function():
    called = {
        NAMESPACE.get(name) for name in re.findall(r"(\w+)\(", CORE + REST + VALUES_ONLY + VARYING)
    }
    assert not registered_by("tracer.frontend.scipy.linalg").keys() - called


def run(f, *args):
    return interpreted(f, *args)(*args)


def test_a_dtype_that_depends_on_values_is_the_librarys_outside_compile():
    def f(a, b):
        vectors = np.linalg.eig(a + a.T)[1], sl.eig(a + a.T)[1], sl.eig(b)[1]
        return [*vectors, np.linalg.eigvals(b), sl.sqrtm(-a @ a.T), sl.logm(b)]

    args = INPUTS["a"], INPUTS["b"]
    with ad.with_config(overlay_zygote_calls=False):
        assert_same(ad.pullback(f, *args)[0], f(*args), 1e-10)


def test_lapacks_order_and_signs_for_a_large_matrix():
    a = np.random.default_rng(0).normal(size=(90, 90))
    for f in (np.linalg.eig, np.linalg.eigvals):
        assert_same(run(f, a), f(a))


def test_repeated_eigenvalues_are_right_or_nan():
    def cubes(a):
        return np.sum(np.linalg.eigvals(a) ** 3).real

    def largest(a):
        return np.max(abs(np.linalg.eigvals(a)))

    def first(a):
        return np.linalg.eigvals(a)[0].real

    def slopes(a):
        fs, along = (cubes, largest, first), INPUTS["a"]
        return [(np.sum(ad.grad(f)(a) * along), ad.pushforward(f, a)(along)) for f in fs]

    at, basis, double = interpreted(slopes, EYE), INPUTS["b"], np.diag([1.0, 1, 2])
    for form in (double, double + np.diag([1, 0], 1)):
        for a in (form, basis @ form @ np.linalg.inv(basis)):
            of_cubes, of_largest, _ = at(a)
            expected = np.sum(3 * (a @ a).T * INPUTS["a"]) if form is double else np.nan
            np.testing.assert_allclose(of_cubes[0], expected)
            slope = np.sum(finite_differences(largest, [a])[0] * INPUTS["a"])
            np.testing.assert_allclose(of_largest, slope, 1e-7)
        assert np.isnan(at(form)[2]).all()


def test_a_triple_eigenvalue_that_rounding_splits():
    slope = interpreted(ad.grad(lambda a: np.sum(np.linalg.eigvals(a) ** 3).real), np.eye(4))
    for basis in np.random.default_rng(1).normal(size=(300, 4, 4)):
        a = basis @ np.diag([1, 1, 1, 3]) @ np.linalg.inv(basis)
        np.testing.assert_allclose(slope(a), 3 * (a @ a).T, 0, 1e-8 * abs(a @ a).max())


def test_expm_at_any_norm_with_one_program():
    a, weights = INPUTS["a"], INPUTS["b"]
    rates = abs(a) - np.diag(abs(a).sum(1))
    f = interpreted(lambda a: (sl.expm(a), ad.grad(lambda a: np.sum(sl.expm(a) * weights))(a)), a)
    for x in (0 * a, 1e-9 * a, 200 * a, 1e4 * (a - a.T), 1e4 * rates, np.triu(1e3 * a, 1)):
        for got, expected in zip(f(x), (sl.expm(x), sl.expm_frechet(x.T, weights)[1]), strict=True):
            np.testing.assert_allclose(got, expected, 0, 1e-10 * abs(expected).max())
    chain = np.diag([-1e12, -1e-6, -1]) + np.diag([1e12, 1e-6], -1)
    np.testing.assert_allclose(f(chain)[0], sl.expm(chain), 1e-12)
    assert np.isnan(f(a * np.nan)[0]).all()


def test_the_polar_factor_of_a_flat_cloud():
    """One singular value is zero, so its vectors are arbitrary, but their plane is not."""
    check_rule(lambda a: sl.polar(a * [1, 1, 0])[0][:, :2], INPUTS["a"], order=1)


def time_steps(band, half, v):
    for _ in range(20):
        v = np.tanh(sl.solve_banded((2, 1), band, v) / 9) + sl.solveh_banded(half, v).real
    return weighted(v)


@pytest.mark.cpu
def test_banded_solves_in_a_loop_need_no_host():
    args = INPUTS["band"], INPUTS["half"], INPUTS["v"]
    f = ad.compile(lambda *xs: ad.gradient(time_steps, *xs))
    with mock.patch.object(sl, "get_lapack_funcs", side_effect=AssertionError):
        gradients = f(*args)
        with pytest.raises(LinAlgError, match="singular"):
            f(0 * args[0], *args[1:])
        with pytest.raises(LinAlgError, match="positive definite"):
            f(args[0], -args[1], args[2])
    assert_gradients(gradients, time_steps, args)


@pytest.mark.exhaustive
@pytest.mark.parametrize("sides", [(0, 0), (1, 1), (0, 2), (3, 0), (2, 3), (6, 5)])
@pytest.mark.parametrize("n", [1, 2, 23])
def test_bands_of_any_shape_in_a_loop(sides, n):
    def f(bands, x):
        for _ in range(20):
            x = 1 / (3 + abs(sl.solve_banded(sides, bands, x + 0j)))
        return weighted(x)

    bands, x = wave(sum(sides) + 1, n, dtype=complex), wave(n, 2)
    bands[sides[1]] += 0.5 if all(sides) else 3
    both = ad.vmap(ad.value_and_grad(f, (0, 1)))
    args = np.stack([bands, 2 * bands]), np.stack([x, x])
    assert_same(got := ad.compile(both)(*args), run(both, *args), 1e-9)
    np.testing.assert_allclose(got[0][0], f(bands, x))


def test_xla_calls_the_host_ops_under_vmap():
    def f(a):
        roots = sl.sqrtm(a @ a.T), sl.polar(a)[0], np.linalg.eigvals(a)
        return weighted([roots, sl.solve_banded((1, 1), a, a)])

    gradients = ad.compile(ad.vmap(ad.grad(f)))(stack := INPUTS["stack"])
    assert_gradients([gradients], lambda xs: f(xs[0]) + f(xs[1]), [stack])


BAD_INPUT = {
    LinAlgError: """
np.linalg.eig(a * np.nan); solve(-b, u, assume_a="pos"); solve_banded((1, 1), 0 * a, u); expm(tall)
cholesky_banded(-half); solveh_banded(-half, v); eigh(a, -b); solve_circulant(u * 0 + 1, u)
solve_continuous_are(EYE, 0 * a, EYE, EYE)
""",
    ValueError: """
solve(tall, u); solve(a, v); solve(a, u, assume_a="any"); solve_banded((1, 1), band, v); eig(a * np.inf)
eigh(a, subset_by_index=(1, 3)); companion(0 * u); solve_discrete_are(a, a, a, EYE); polar(a, "up")
""",
}


@pytest.mark.parametrize(
    ("error", "expression"),
    [(error, x) for error, table in BAD_INPUT.items() for x in cases(table)],
)
def test_bad_input_raises_as_in_the_library(error, expression):
    for call in (library, run):
        with pytest.raises(error):
            call(*as_function(expression))


def test_a_complex_root_is_not_dropped_under_compile():
    with pytest.raises(ValueError, match="give it a complex matrix"):
        run(sl.sqrtm, -EYE)


def test_the_squared_norm_has_its_curvature_at_zero():
    assert_same(run(lambda x: ad.hessian(lambda x: sl.norm(x) ** 2, x), np.zeros(3)), 2 * EYE)


def test_the_norm_of_a_vector_is_a_python_float_that_does_not_overflow():
    for x in (np.float32([3e30, 4e30]), np.array([3e-200, 4e-200])):
        assert run(sl.norm, x) == pytest.approx(sl.norm(x), rel=1e-6, abs=0)
        assert type(run(sl.norm, x)) is type(sl.norm(x))
