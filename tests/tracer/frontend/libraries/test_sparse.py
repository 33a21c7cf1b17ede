"""Sparse matrices with traced values, against SciPy: classes, patterns, values and derivatives."""

import ast
import copy
import warnings

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import csgraph, linalg

from tests.support.references import assert_same, wave
from tests.support.rules import check_rule, interpreted

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")

ROWS, COLUMNS = np.array([3, 0, 0, 1, 2, 2, 3, 0, 1]), np.array([0, 0, 2, 1, 3, 0, 3, 2, 2])
X = wave(9) + 1.5
C = sparse.csr_array(np.triu(wave(4, 4, phase=1), -1) * (wave(4, 4, phase=2) > -0.5))
V, D = wave(4, phase=3), wave(4, 4, phase=4)
NAMES = globals() | {"copy": copy, "csgraph": csgraph, "linalg": linalg}
FORMATS = ("csr", "csc", "coo", "lil", "dok", "dia", "bsr")
CLASSES = [f"{x}_{kind}" for x in FORMATS for kind in ("matrix", "array")]

OPERATIONS = """
A, A.T, A.copy(), A.transpose(copy=True), -A, abs(A), A.real, A.imag, A.conj()
A.tocsr(), A.tocsc(), A.tocoo(), A.tolil(), A.todok(), A.todia(), A.tobsr(), A.asformat("csc")
sparse.csr_matrix(A), sparse.coo_array(A), sparse.lil_matrix(A), type(A)(A, dtype=complex)
A.toarray(), A.todense(), A.diagonal(), A.diagonal(-1), A.diagonal(2), A.trace()
A.sum(), A.sum(0), A.sum(axis=1), A.sum(-1), A.mean(), A.mean(0), np.sum(A), np.sum(A, axis=1)
A * 2.0, x[0] * A, A * x[1], A / x[2], A / 4, x[0].item() * A, np.float64(3) * A, A * 1j
A + A, A - A.T, A + C, C - A, A + 0, 0 - A, sum([A, x[0] * C]), A - sparse.eye(4)
A + D, D - A, A - V, x[:4] + A, C + np.outer(x[:4], V)
A @ V, V @ A, A @ D, D @ A, A @ x[:4], x[:4] @ A, A @ V[:, None], A.dot(V), A @ list(x[:4])
A @ A, A @ C, C @ A, A.T @ A, A.dot(C), A**2, linalg.matrix_power(A, 3)
A * V, V * A, A * D, A * C, x[:4] * A, A * x[:4, None]
A.multiply(V), A.multiply(V[:, None]), A.multiply(D), A.multiply(C), A.multiply(A), A.multiply(2)
A.multiply(C[[1]]), C.multiply(A), C.multiply(x[:4]), A / (2 + D), A.power(2)
C @ x[:4], x[:4] @ C, C.dot(x[:4]), C * x[0], C / x[0], C.T @ x[:8].reshape(4, 2)
A.astype(complex), A.reshape(2, 8), A.reshape((8, 2), order="F"), copy.deepcopy(A), copy.deepcopy(A + C), copy.copy(A)
A.tocsr()[1:], A.tocsr()[:, ::2], A.tocsc()[[2, 0, 2]][:, [3, 1]], A.tocsr()[np.ix_([0, 3], [0, 2])]
A.tocsr()[0, 2], A.tocsr()[0, 1], A.tocsr()[[0, 1], [2, 3]], A.tocsr()[V > 0], A.tocsr()[1]
A.tolil()[1:, :3], A.tolil()[0, 2], A.todok()[3, 0], A.todok().get((3, 0)), A.todok().get((1, 0), 2.0), A.todok()[:2], A.tolil()[[0, 3]][:, [0, 2]]
A.tocsr().sqrt(), A.tocoo().tanh(), A.tocsr().expm1(), np.abs(A), A.tocsr().maximum(C)
A.tocsr().max(), A.tocsc().min(), A.tocsr().max(axis=0), (-A).tocoo().min(axis=1), A.tocsr() > 1.5
sparse.hstack([A, C]), sparse.vstack([C, A], format="csr"), sparse.block_diag([A, D, x[:1, None]])
sparse.bmat([[A, None], [C, A.T]], format="csc"), sparse.block_array([[A, x[:4, None]]])
sparse.tril(A), sparse.triu(A, 1, format="csr"), sparse.kronsum(A, C)
sparse.kron(A, C), sparse.kron(sparse.eye(2), A, format="csr"), sparse.kron(A, D[:2])
linalg.norm(A), linalg.norm(A, 1), linalg.norm(A, np.inf), linalg.norm(A, axis=0)
csgraph.laplacian(A.tocsr()), csgraph.laplacian(A.tocsr(), normed=True, return_diag=True)
A.count_nonzero(), A.shape, A.dtype, A.format, A.ndim, sparse.issparse(A), type(A)
""".strip().splitlines()

CONSTRUCTIONS = """
sparse.csr_matrix((x, (ROWS, COLUMNS))), sparse.csc_array((list(x), [list(ROWS), list(COLUMNS)]))
sparse.csr_array((x[:4], [1, 0, 2, 2], [0, 2, 2, 4]), shape=(3, 5), dtype=complex)
sparse.csr_matrix(x.reshape(3, 3)), sparse.coo_array([[x[0], 0], [1, x[1]]]), sparse.lil_array(np.diag(x))
sparse.dia_matrix((x[:8].reshape(2, 4), [0, -1]), shape=(4, 4)), sparse.spdiags(x, 1, 9, 9)
sparse.bsr_array((x[:8].reshape(2, 2, 2), [0, 1], [0, 1, 2]), shape=(4, 4)) @ x[:4]
sparse.diags(x), sparse.diags([x], [0]), sparse.diags(x[:3], 1), sparse.diags(list(x))
sparse.diags([x[:3], np.ones(4), x[3:6]], [-1, 0, 1], format="csr")
sparse.diags([x[0], -2, x[1]], [-1, 0, 1], shape=(4, 5)), sparse.diags(x[:2], [0, 1], shape=(3, 3))
sparse.diags_array([x[:4], [0, 1.0, 0]], offsets=[0, 1]).tocsc(), sparse.diags(x[0], shape=(2, 2))
sparse.spdiags([x[:4], -x[4:8]], [0, 1], 4, 4, format="csc"), sparse.identity(3) * x[0]
sparse.coo_array(x) @ x, sparse.csr_array(x[:4]) @ C, C @ sparse.coo_array(x[:4]), sparse.coo_array(x).sum()
sparse.csr_array((3, 3)) @ x[:3], x[0] * sparse.csr_array((3, 3))
""".strip().splitlines()

DENSE_MATRICES = """
np.asarray(M.sum(1)).ravel(), M.sum(0).A1, M.sum(1).A, np.array(M.sum(0))[0], np.ravel(M.sum(1))
np.squeeze(np.asarray(M.sum(1))), M.sum(1).flatten(), M.sum(1).T, M.sum(0).getA1(), M.sum(1).shape
1 / M.sum(1), np.sqrt(M.sum(1)), np.power(M.sum(0), -0.5), M.sum(1) + V, -M.todense()
M.multiply(1 / M.sum(1)), M / M.sum(1), M @ M.sum(1), M * M.sum(1), M.sum(0) * M
M.todense() * D, D * M.todense(), x[:4] * M.todense(), M.todense() ** 2, M.todense() @ V, 2 * M.sum(1)
M.todense()[0], M.todense()[:, 1], M.todense()[1, 1], M.todense().sum(0), M.todense().max()
np.multiply(M.todense(), D), np.sum(M.todense(), axis=1), np.diag(M.todense()), np.trace(M.todense())
np.linalg.solve(M + D, V), np.linalg.inv(M + D), (M + D).I, np.dot(M + D, V), np.linalg.norm(M + D)
isinstance(M.sum(1), np.matrix), len(M.sum(1)), M.sum(1).reshape(-1), M.getrow(1), M.getH()
""".strip().splitlines()

EDITS = {
    "entries": "A[0, 1] = x[0]; A[0, 1] += x[1]; A[2, 2] -= x[2] * x[3]; A[3, 3] = 0",
    "blocks": "A[np.ix_([0, 2], [0, 2])] += x[:4].reshape(2, 2); A[1:3, 1:3] += D[:2, :2]",
    "rows": "A[0, :] = 0; A[:, 0] = 0; A[0, 0] = 1; A[[1, 2], [1, 2]] = x[:2]; A[3] = x[:4]",
    "sparse block": "A[:2, :2] = sparse.diags(x[:2]); A[2:, 2:] = A[:2, :2]",
    "diagonal": "A.setdiag(x[:4]); A.setdiag(x[5], 1); A.setdiag([2.0, 3.0], -2)",
    "scaling": "A *= x[0]; A /= x[1]; A += C; A -= x[2] * C.T",
}


def matrix(name, x):
    return getattr(sparse, name)(sparse.coo_array((x, (ROWS, COLUMNS)), shape=(4, 4)))


def function_of(code, name="csr_array"):
    """Of those expressions that this release of SciPy takes for the class."""

    def of(*expressions):
        functions = [eval(f"lambda x, A, M: {expression}", NAMES) for expression in expressions]
        return lambda x: [f(x, matrix(name, x), matrix("csr_matrix", x)) for f in functions]

    expressions = map(ast.unparse, ast.parse(f"[{code}]").body[0].value.elts)
    return of(*(x for x in expressions if works(of(x))))


def works(f):
    try:
        with warnings.catch_warnings(action="ignore"):
            f(X)
    except (AttributeError, IndexError, NotImplementedError, TypeError, ValueError):
        return False
    return True


def densely(tree):
    if isinstance(tree, (list, tuple)):
        return [densely(x) for x in tree]
    if sparse.issparse(tree):
        return tree.toarray()
    return np.asarray(tree) if isinstance(tree, np.matrix) else tree


def assert_like_scipy(got, expected, is_ordered=True):
    if isinstance(expected, (list, tuple)):
        for pair in zip(got, expected, strict=True):
            assert_like_scipy(*pair, is_ordered)
        return
    assert type(got) is type(expected)
    assert_same(densely(got), densely(expected))
    is_listed = sparse.issparse(expected) and expected.format in ("csr", "csc", "coo")
    if is_listed and is_ordered and np.all(expected.data):  # else its zeros may be gone
        assert_same(got.tocoo().coords[0].astype(int), expected.tocoo().coords[0].astype(int))
        assert_same(got.data, expected.data)


def check(f, is_ordered=True):
    assert_like_scipy(interpreted(f, X)(X), f(X), is_ordered)
    check_rule(lambda x: [y for y in densely(f(x)) if not isinstance(y, type)], X, order=1)


@pytest.mark.parametrize("code", OPERATIONS)
def test_operations(code):
    check(function_of(code, CLASSES[OPERATIONS.index(code) % 6]))


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", CLASSES)
@pytest.mark.parametrize("code", OPERATIONS)
def test_operations_of_each_class(code, name):
    check(function_of(code, name), "dia" not in name)  # whose zeros change the order of a product


@pytest.mark.parametrize("code", CONSTRUCTIONS + DENSE_MATRICES)
def test_constructions_and_dense_matrices(code):
    check(function_of(code))


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("name", ["lil_matrix", "dok_array", "csr_matrix"])
@pytest.mark.parametrize("edit", EDITS)
def test_edits(edit, name, is_constant):
    def f(x):
        exec(EDITS[edit], NAMES, names := {"x": x, "A": matrix(name, X if is_constant else x)})
        return [names["A"]]

    if not works(f):
        pytest.skip("SciPy does not take it")
    check(f)
