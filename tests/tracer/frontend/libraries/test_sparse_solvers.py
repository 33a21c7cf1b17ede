"""Sparse solvers against SciPy and finite differences, with their costs and their failures."""

import gc
import threading

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg

import autodiff as ad
from tests.support.references import assert_same, wave
from tests.support.rules import check_rule, interpreted
from tracer.frontend.scipy.sparse import factors

N = 12
X, B, START = wave(N) + 2, wave(N, phase=1), wave(N, phase=2)
L = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(N, N), format="csc")
SKEW = sparse.diags([0.4, -0.2], [1, -3], shape=(N, N), format="csc")
LU, SOLVE = linalg.splu(L + SKEW), linalg.factorized(L - 1j * SKEW)
ILU = linalg.spilu(2 * L + SKEW, drop_tol=0.1)
TIGHT = {"rtol": 1e-13}


def symmetric(x):
    return (L + sparse.diags(x)).tocsc()


def general(x):
    return (symmetric(x) + SKEW @ sparse.diags(x)).tocsc()


def hermitian(x):
    return symmetric(x) + 0.3j * x[0] * (SKEW - SKEW.T)


def operator(x):
    return linalg.LinearOperator((N, N), lambda v: L @ v + x * v + x[0] * np.roll(v, 1) / 3)


def incomplete(A):
    return linalg.LinearOperator(A.shape, linalg.spilu(A, drop_tol=0.1).solve)


def pairs(A, k, **options):
    values, vectors = linalg.eigsh(A, k, v0=START, **options)
    order = np.argsort(values)
    return values[order], np.abs(vectors[:, order]) ** 2


SOLVES = {
    "columns": lambda x: linalg.spsolve(general(x), B * x),
    "rows": lambda x: linalg.spsolve(general(x).tocsr(), np.c_[B, x]),
    "constant matrix": lambda x: linalg.spsolve(L + SKEW, x[:, None] ** 2),
    "complex": lambda x: linalg.spsolve(general(x * (1 + 1j)), B),
    "complex right side": lambda x: linalg.spsolve(general(x), B * 1j + x),
    "splu": lambda x: [linalg.splu(general(x * 1j)).solve(x, way) for way in "NTH"],
    "factorized": lambda x: linalg.factorized(general(x))(B),
    "made outside": lambda x: [
        LU.solve(x**2, "T"),
        SOLVE(x**2),
        ILU.solve(linalg.splu(L).solve(x)),
    ],
    "lower": lambda x: linalg.spsolve_triangular(sparse.tril(general(x), format="csr"), x),
    "unit upper": lambda x: linalg.spsolve_triangular(
        sparse.triu(general(x), format="csc"), x, lower=False, unit_diagonal=True
    ),
    "cg": lambda x: linalg.cg(symmetric(x), B * x, M=sparse.diags(1 / x), **TIGHT),
    "complex cg": lambda x: linalg.cg(hermitian(x), B, x0=x, **TIGHT),
    "minres": lambda x: linalg.minres(symmetric(x), x, **TIGHT),
    "bicgstab": lambda x: linalg.bicgstab(general(x), B, M=incomplete(general(x)), **TIGHT),
    "dense gmres": lambda x: linalg.gmres(general(x).toarray(), x, **TIGHT),
    "operator": lambda x: linalg.gmres(operator(x), B, **TIGHT),
    "operators combined": lambda x: linalg.gmres(
        x[1] * operator(x) + linalg.aslinearoperator(L) / x[2], x, **TIGHT
    ),
    "lsqr": lambda x: linalg.lsqr(general(x)[:, :5], B, x[0], atol=1e-14, btol=1e-14)[0:5:4],
    "lsmr": lambda x: linalg.lsmr(hermitian(x)[:, :4], 1j * x, atol=1e-14, btol=1e-14, maxiter=99)[
        0
    ],
    "eigsh": lambda x: pairs(symmetric(x), 2, which="SA"),
    "eigenvalues": lambda x: linalg.eigsh(symmetric(x), 3, v0=START, return_eigenvectors=False),
    "generalised": lambda x: pairs(symmetric(x), 2, M=symmetric(x[::-1] ** 2), sigma=0),
    "hermitian": lambda x: pairs(hermitian(x), 2),
    "eigsh of an operator": lambda x: pairs(linalg.aslinearoperator(symmetric(x)), 1),
    "svds": lambda x: linalg.svds(general(x), 1, v0=START)[1],
    "expm_multiply": lambda x: linalg.expm_multiply(-general(x), B),
}


@pytest.mark.parametrize("name", SOLVES)
def test_solves(name):
    check_rule(SOLVES[name], X, order=1 if name == "expm_multiply" else 2)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["bicg", "cgs", "gcrotmk", "lgmres", "tfqmr"])
def test_other_iterations(name):
    check_rule(lambda x: getattr(linalg, name)(general(x), x, **TIGHT), X)


@pytest.mark.exhaustive
def test_the_exponential_on_a_grid():
    check_rule(lambda x: linalg.expm_multiply(1j * symmetric(x), np.c_[B, x], 0.5, x[0], 3), X)


def test_the_value_is_scipys_and_the_gradient_is_accurate_however_small():
    def f(x, solve):
        return 1e-30 * solve(symmetric(x), x) @ B

    def loosely(A, b):
        return linalg.cg(A, b, rtol=0.01, atol=1e-3)[0]

    assert_same(interpreted(f, X, loosely)(X, loosely) * 1e30, f(X, loosely) * 1e30, 1e-13)
    slope = ad.grad(lambda b: 1e-30 * loosely(L + sparse.eye(N), b) @ B)
    assert_same(interpreted(slope, X)(X) * 1e30, linalg.spsolve(L + sparse.eye(N), B), 1e-7)


@pytest.fixture
def factorisations(monkeypatch):
    made, factor = [], factors._factor
    monkeypatch.setattr(factors, "_factor", lambda *args: made.append(1) or factor(*args))
    return made


def test_the_adjoint_reuses_the_factorisation(factorisations):
    def f(x):
        return np.sum(linalg.spsolve(general(x), linalg.spsolve(symmetric(x), B)) ** 2)

    run = interpreted(lambda x: ad.hvp(f, x, B), X)
    run(X), run(X + 1)
    assert len(factorisations) == 4


def test_a_time_loop_factorises_each_matrix_once(factorisations):
    def solved(A, b):
        return linalg.spsolve(A, b)

    def f(x):
        u = x
        for _ in range(50):
            u = solved(L + SKEW, np.sin(u))
            u = solved(symmetric(x), u)
        return u @ B

    ad.gradient(f, X)
    assert len(factorisations) == 2


def test_a_factorisation_goes_with_its_call():
    gc.collect()
    before = threading.active_count()
    gc.disable()
    try:
        for _ in range(4):
            ad.gradient(lambda x: linalg.spsolve(general(x), B) @ B, X)
        assert threading.active_count() <= before + 1  # XLA may still hold the last call's inputs
    finally:
        gc.enable()


def test_eigenvalues_need_no_solve(monkeypatch):
    monkeypatch.setattr("autodiff.solvers.eigenpairs._bordered_solve", None)
    slope = ad.grad(lambda x: linalg.eigsh(symmetric(x), 1)[0][0])
    expected = np.linalg.eigh(symmetric(X).toarray())[1][:, -1] ** 2
    assert_same(interpreted(slope, X)(X), expected)


def neumann(x):
    steps = sparse.diags([-1.0, 1.0], [0, 1], shape=(N - 1, N))
    return (steps.T @ sparse.diags(x[1:]) @ steps).tocsc()


def twice(x):
    return sparse.block_diag([symmetric(x), symmetric(X)])


FAILURES = {
    "singular": lambda x: linalg.spsolve(neumann(x), X),
    "exactly singular": lambda x: linalg.spsolve(sparse.diags(x - X[3], format="csc"), B),
    "not converged": lambda x: linalg.cg(symmetric(x), B, maxiter=2)[0],
    "no full rank": lambda x: linalg.lsqr(general(x)[:5], B[:5])[0],
    "repeated": lambda x: linalg.eigsh(twice(x), 2)[0][:1],
    "twin left out": lambda x: linalg.eigsh(twice(x), 1)[0],
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FAILURES)
def test_a_failure_gives_no_finite_derivative(name):
    def f(x):
        return FAILURES[name](x).sum()

    interpreted(f, X)(X)
    for derivative in (ad.grad(f), lambda x: ad.pushforward(f, x)(B)):
        try:
            assert np.isnan(interpreted(derivative, X)(X)).any()
        except np.linalg.LinAlgError as error:
            assert __file__ in str(error)


def test_penalties_and_mixed_units_are_not_taken_for_singular():
    def f(x):
        A = (1e16 * symmetric(x)).tolil()
        A[0, :] = 0
        A[0, 0], A[-1, -1] = 1, 1e40
        return linalg.spsolve(A.tocsr(), np.eye(N)[0])

    check_rule(f, X, order=1)


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda x: linalg.cg(symmetric(x), B, callback=print)[0], ad.TracingError, "callback"),
        (lambda x: linalg.spilu(general(x)).solve(B), ad.DifferentiationError, "spilu"),
        (lambda x: linalg.spsolve(general(x), B[1:]), ValueError, "mismatch"),
        (lambda x: linalg.spsolve_triangular(general(x), B), ValueError, "triangular"),
        (lambda x: linalg.splu(general(x)).solve(1j * B), TypeError, "cast"),
        (lambda x: linalg.splu(0 * general(x)).solve(B), RuntimeError, "singular"),
    ],
)
def test_errors(f, error, message):
    with pytest.raises(error, match=message):
        interpreted(ad.grad(lambda x: f(x).sum()), X)(X)
