"""Sparse matrices in whole programs: as arguments, in loops and batches, kept, and refused."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import splu, spsolve

import autodiff as ad
from tests.support.references import assert_gradients, assert_same, wave
from tests.support.rules import interpreted
from tracer.frontend.labelled.hooks import Hook

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")

N = 40
X, GRID, LOAD = np.array([0.4, 1.1, 0.7]), np.linspace(0, 1, N), wave(N)
L = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(N, N), format="csc").sorted_indices()
IDENTITY = sparse.identity(N, format="csc")
ELEMENT = np.array([[1.1, -1.0], [-0.9, 1.2]])
CELLS = np.c_[np.arange(N - 1), np.arange(1, N)]


def blocks(x):
    K = sparse.lil_matrix((N, N))
    for e, d in enumerate(CELLS):
        K[np.ix_(d, d)] += (1 + x[0] * GRID[e]) * ELEMENT
        K[e : e + 2, e : e + 2] -= 0.01 * x[1] * ELEMENT.T
    K[0, :] = 0
    K[0, 0] = 1
    return spsolve(K.tocsr(), LOAD) @ GRID


def entries(x):
    K = sparse.dok_array((N, N))
    K[3, 3] = K[0, 5] = 9.0
    for i in range(N):
        K[i, i] += x[2]
        K[i, i] = 3 + x[0] * GRID[i]
        K[i, i] += x[1]
        if i > 0:
            K[i, i - 1] = K[i - 1, i] = -x[2]
    return LOAD @ (K @ GRID)


def triplets(x):
    rows, columns, values = [], [], []
    for e in range(N - 1):
        for a, b in np.ndindex(2, 2):
            rows.append(e + a)
            columns.append(e + b)
            values.append(np.exp(x[0] * GRID[e]) * ELEMENT[a, b])
    return spsolve(sparse.coo_matrix((values, (rows, columns))).tocsr(), LOAD) @ GRID


def stepping(x):
    A, u = (IDENTITY + L).tocsc(), GRID + x[2]
    for _ in range(30):
        A.setdiag(3 + x[0] * u**2)
        B = L.copy()
        B.data[:] = B.data * np.cos(x[1] * u[0])
        u = spsolve(A, u + 0.1 * (B @ u) + 1)
    return u @ LOAD


def carried(x):
    A = IDENTITY.copy()
    for i in range(30):
        A = A + 0.01 * i * (x[0] * L if x[1] > 1 else x[2] * L)
    return A.multiply(A).sum()


def shared_values(x):
    A = sparse.triu(L, format="csr")
    transposed = A.T
    A.data *= x[0]
    A *= x[1]
    values = x[2] * GRID
    D = sparse.csr_array((values, np.arange(N), np.arange(N + 1)))
    values += x[0]
    return LOAD @ (transposed @ (D @ GRID))


def eager(f):
    return ad.with_config(overlay_zygote_calls=False)(ad.grad(f))


WAYS = {
    "bare": ad.grad,
    "compiled": lambda f: ad.compile(ad.grad(f)),
    "eager": eager,
    "batched": lambda f: lambda x: ad.vmap(ad.grad(f))(np.stack([x + 1, x]))[1],
    "forward": lambda f: lambda x: np.array([ad.pushforward(f, x)(v) for v in np.eye(3)]),
}
PROGRAMS = [blocks, entries, triplets, stepping, carried, shared_values]
QUICK = [(f, "compiled") for f in PROGRAMS] + [(entries, "eager"), (shared_values, "eager")]
QUICK += [(shared_values, "batched")]


@pytest.mark.parametrize(
    ("f", "way"),
    [
        pytest.param(f, way, marks=() if (f, way) in QUICK else pytest.mark.exhaustive)
        for f in PROGRAMS
        for way in WAYS
    ],
)
def test_programs(f, way):
    assert_gradients([WAYS[way](f)(X)], f, [X], 1e-5)


@pytest.mark.parametrize("f", [blocks, entries, triplets, stepping])
def test_loops_stay_compiled(f):
    unrolled = [line for line in str(ad.explain(f, X)).splitlines() if "unrolled" in line]
    assert all("it is short" in line for line in unrolled)


def test_a_repeated_index_gets_one_amount_and_a_read_sees_each_store():
    def f(x):
        K = sparse.lil_array((N, N))
        for i in range(N):
            d = np.array([i, 0])
            K[np.ix_(d, d)] += x[0] * ELEMENT
        for i in range(1, 20):
            K[i, i] += np.cos(K[i - 1, i - 1] * x[1])
        return K.toarray()

    assert_same(interpreted(f, X)(X), f(X))


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "dia", "bsr", "lil", "dok"])
def test_the_gradient_has_the_class_and_the_pattern(format):
    A = (sparse.csr_matrix if format < "d" else sparse.csr_array)(L[:6, :5]).asformat(format)
    u, v = wave(6), wave(5, phase=1)
    gradient = interpreted(ad.grad(lambda A: u @ (A @ v)), A)(A)
    assert type(gradient) is type(A)
    assert_same(gradient.toarray(), np.outer(u, v) * (A.toarray() != 0))


def test_a_new_pattern_compiles_and_new_values_do_not(compiles):
    f = ad.compile(lambda A, x: A @ x)
    for A in (L, 2 * L, sparse.triu(L, format="csc"), sparse.tril(L, format="csc")):
        assert_same(f(A, GRID), A @ GRID)
    assert compiles() <= 3


def test_seeds_and_tangents_are_matched_by_position():
    _, back = ad.pullback(lambda x: x[0] * L, X)
    assert_same(back(sparse.eye_array(N))[0], np.array([2.0 * N, 0, 0]))
    assert_same(ad.pushforward(lambda A: A @ GRID, L)(IDENTITY.tocoo()), GRID)


def test_a_write_reaches_the_callers_matrix():
    @ad.compile
    def scale(A, k):
        A *= k

    scale(A := L.copy(), 3.0)
    assert_same(A.toarray(), 3 * L.toarray())


@pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")
@pytest.mark.parametrize("way", ["bare", "compiled"])
def test_what_the_function_keeps_becomes_real(way):
    class Model:
        def __init__(self):
            self.A, self.K = L.copy(), sparse.lil_matrix((N, N))

        def __call__(self, x):
            self.A.data = L.data * x[0]
            self.K[0, 1] += x[1]
            self.B = self.A - x[0] * sparse.triu(L, 1)
            self.lu = splu(self.A)
            return x[0]

    ours, plain = Model(), Model()
    f = WAYS[way](ours)
    for x in (X, X + 1):
        f(x), plain(x)
        for name in "AKB":
            a, b = getattr(ours, name), getattr(plain, name)
            assert (type(a), a.nnz) == (type(b), b.nnz)
            assert_same(a.toarray(), b.toarray())
        assert_same(ours.lu.solve(LOAD), plain.lu.solve(LOAD))


def test_entries_that_scipy_would_drop_are_not_counted_silently():
    def f(x):
        A = sparse.diags(x, format="csr") + sparse.eye(3)
        return A.data.sum() + A.nnz

    run = interpreted(f, X)
    assert_same(run(X), f(X))
    with pytest.raises(ad.TracingError, match="would have dropped"):
        run(np.array([1.0, -1.0, 2.0]))


@pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")
def test_nonzero_goes_by_the_values():
    def f(x):
        A = sparse.diags(x - X[1], format="csr")
        return x[A.nonzero()[0]].sum() + sparse.find(A)[2].sum()

    assert_same(ad.gradient(f, X)[0], np.array([2.0, 0.0, 2.0]))


def test_products_call_no_host_and_make_nothing_dense():
    big = sparse.diags([1.0, 2.0], [0, 1], shape=(10**5, 10**5), format="csr")
    gradient = ad.grad(lambda x: np.sum((big @ sparse.diags(x) @ big.T + big) @ x))
    text = ad.code_hlo(gradient, np.ones(10**5), platform="cuda")
    assert "custom_call" not in text
    assert "100000x100000" not in text


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: (x[0] * L).argmax(), "csc_matrix.argmax"),
        (lambda x: (x[0] * L).tolil().rows, "lil_matrix.rows.*tocsr"),
        (lambda x: (x[0] * L).maximum(1), "turn zeros into entries"),
        (lambda x: L / (x[0] * L), "dense"),
        (lambda x: spsolve(x[0] * L, IDENTITY), "b.toarray"),
        (lambda x: splu(x[0] * L).U, "SuperLU.U"),
        (lambda x: np.asarray(x[0] * L) @ x, "object|sparse"),
        (lambda x: sparse.coo_array((x, (x.astype(int), [0, 1, 2]))), "must be fixed"),
        (lambda x: ad.vmap(lambda row: row.sum())(x[0] * L), "mapped over"),
    ],
)
def test_refusals(f, message):
    with pytest.raises(ad.TracingError, match=f"(?s){__file__}.*({message})"):
        ad.compile(f)(X)


def test_scipy_is_left_as_it_was():
    ad.gradient(lambda x: (x[0] * L).sum(), X)
    members = [vars(cls) for cls in sparse.csr_matrix.__mro__[:-1]]
    assert not any("__getattribute__" in own for own in members)
    assert not any(type(x) is Hook for own in members for x in own.values())
