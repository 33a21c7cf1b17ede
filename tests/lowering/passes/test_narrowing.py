"""Reads move above what produces their arrays: the work shrinks, and no number changes."""

import numpy as np
import pytest

import autodiff as ad
from lowering.passes.optimiser import optimise
from lowering.runtime.inspection import traced_region
from tests.support.references import assert_same, wave
from tests.support.work import assert_optimising_changes_nothing, largest_computed
from tracer import ops

A, W, ROWS = wave(400, 12), wave(12, 24, phase=1) / 2, np.array([5, -1, 17, 5, 300, 41])
COLUMNS = np.array([3, 0, 23, 3, -2, 9])


def normalised(h):
    return (h - h.mean(1, keepdims=True)) / h.std(1, keepdims=True)


READS = {
    "rows": lambda a, w, rows: np.tanh(a @ w)[rows],
    "a table of rows": lambda a, w, rows: np.tanh(a @ w + w[0])[rows.reshape(2, 3)],
    "points": lambda a, w, rows: np.exp(a @ w)[rows, COLUMNS],
    "a grid": lambda a, w, rows: np.sin(a @ w)[rows[:, None], COLUMNS[:4]],
    "columns": lambda a, w, rows: np.sin(w.T @ a.T)[:, rows],
    "a strided slice": lambda a, w, rows: np.tanh(a @ w)[3::50, 1:],
    "a run-time row": lambda a, w, rows: np.tanh(a @ w)[rows[1]],
    "two reads": lambda a, w, rows: (h := np.sin(a @ w))[rows] * h[7],
    "a read of a read": lambda a, w, rows: np.sin(np.cos(a @ w)[::2] @ w.T)[rows // 2],
    "a sum": lambda a, w, rows: np.sum((a[:, None] - w.T) ** 2, axis=2).max(1)[rows],
    "a product as a sum": lambda a, w, rows: np.sum(np.tile(a, 2)[:, None] * (w.T @ w), 2)[rows],
    "layers": lambda a, w, rows: normalised(normalised(a @ w) @ w.T)[rows],
    "heads": lambda a, w, rows: np.sin((a @ w).reshape(400, 4, 6)).transpose(1, 0, 2)[:, rows],
    "a batch": lambda a, w, rows: np.einsum("nk,kj,nk->nj", a, w, a)[rows],
    "complex": lambda a, w, rows: (np.exp(1j * (a @ w)) * (1 + 2j))[rows].imag,
    "mapped": lambda a, w, rows: ad.vmap(lambda x: np.tanh(x @ w))(a)[rows],
}


@pytest.mark.parametrize("name", READS)
def test_only_what_is_read_is_computed(name):
    f = READS[name]

    def both(*args):
        return ad.withgradient(lambda *xs: np.sum(np.sin(f(*xs))), *args)

    assert largest_computed(both, A, W, ROWS) < 2000
    assert ad.with_config(reassociate=False)(largest_computed)(both, A, W, ROWS) >= 400 * 24
    assert_optimising_changes_nothing(f, A, W, ROWS)


def test_rows_of_captured_data():
    def loss(w):
        return np.sum(np.tanh(A @ w)[ROWS])

    value, (gradient,) = ad.withgradient(loss, W)
    assert_same([value, gradient], [loss(W), A[ROWS].T @ np.cosh(A[ROWS] @ W) ** -2])
    assert largest_computed(ad.grad(loss), W) == W.size


def test_an_index_is_still_checked_or_clamped():
    f, rows = READS["rows"], np.array([3, 400, 8])
    with pytest.raises(IndexError, match="400"):
        ad.compile(f)(A, W, rows)
    with ad.with_config(bounds_check=False):
        assert_same(ad.compile(f)(A, W, rows), f(A, W, np.array([3, 399, 8])))


def read_in_a_loop(a, w, rows):
    total = w[0]
    for i in range(300):
        total = np.sin(total + (a @ w)[i])
    return total


def read_often(a, w, rows):
    h = a @ w
    return np.stack([h[rows[i % 6] + i] for i in (0, 1, 2, 3, 4, 5, 6, 7, 8, 9)])


@pytest.mark.parametrize(
    "f",
    [
        lambda a, w, rows: (h := a @ w)[rows] + h.max(),
        lambda a, w, rows: (a @ w)[np.tile(rows, 100)],
        lambda a, w, rows: (a @ w)[1:],
        lambda a, w, rows: (a @ w).reshape(-1)[rows],
        ad.with_config(auto_trace=False)(read_often),
        ad.trace(read_in_a_loop),
    ],
)
def test_a_product_stays_whole_where_parts_would_cost_more(f):
    nodes = optimise(traced_region(f, (A, W, ROWS))).walk()
    assert [node.results[0].shape for node in nodes if node.op is ops.dot_general] == [(400, 24)]
