"""`scipy.linalg` and the general eigenproblem, against the library and finite differences."""

# ruff: noqa: E501

import re
import warnings

import numpy as np
import pytest
import scipy.linalg as sl

import autodiff as ad
from tests.support.references import assert_same, leaves, wave, weighted
from tests.support.rules import check_rule, implementations_reached, interpreted, registered_by
from tracer.frontend.scipy.linalg.arguments import VERSION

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
eigvalsh_tridiagonal(u, v[:2])
solve(z, u, assume_a="pos"); solve(z, a, True, assume_a="her"); solve(z, w, assume_a="sym")
solve(a, u, assume_a="upper triangular"); solve(a, b, transposed=True); solve(t, u)
solve(a, u, assume_a="diagonal"); solve(a, u, assume_a="tridiagonal"); inv(y)
solve_triangular(z, u, "C"); cho_solve(cho_factor(z), u); cholesky(b, lower=True)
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
eigh(b, subset_by_value=(2, np.inf), eigvals_only=True)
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
    with implementations_reached() as reached:
        ad.code_hlo(lambda x: sl.norm(x), 1.0, optimize=False)
    registered = registered_by("tracer.frontend.scipy.linalg")
    named = set(re.findall(r"(\w+)\(", CORE + REST + VALUES_ONLY + VARYING))
    assert registered[sl.norm] in reached
    assert not set(registered) - {NAMESPACE.get(name) for name in named}
