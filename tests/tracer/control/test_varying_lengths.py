"""Whole programs with slices, masks and arrays that change length. None may be unrolled."""

import functools
import warnings

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import autodiff as ad
from lowering.runtime.inspection import traced_region
from tests.support.capture import X, agrees
from tests.support.references import wave
from tracer import ops
from tracer.arrays.bounded import padded_of

pytestmark = pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")

N = 60
SERIES, SQUARE = wave(N, phase=1), wave(N, N, phase=2)
STARTS = np.concatenate([[0], np.cumsum(np.arange(N) % 5)])
COLUMNS = np.arange(STARTS[-1]) * 17 % N


def cholesky(x):
    a = SQUARE @ SQUARE.T * x[0] + (N + x[1]) * np.eye(N)
    for j in range(N):
        a[j, j] = np.sqrt(a[j, j] - a[j, :j] @ a[j, :j])
        a[j + 1 :, j] = (a[j + 1 :, j] - a[j + 1 :, :j] @ a[j, :j]) / a[j, j]
    return np.sum(np.tril(a) ** 3)


def householder(x):
    r = SQUARE * x[0] + np.eye(N) * (9 + x[1])
    for k in range(N - 1):
        v = r[k:, k].copy()
        v[0] += np.copysign(np.linalg.norm(v), v[0])
        v /= np.linalg.norm(v)
        r[k:, k:] -= 2 * np.outer(v, v @ r[k:, k:])
    return np.log(abs(np.diag(r))).sum()


def levinson_durbin(x):
    r, y = np.exp(-x[2] * np.arange(1, N + 1) / 9) * x[0] / 2, np.zeros(N)
    y[0] = alpha = -r[0]
    beta = 1.0
    for k in range(1, N):
        beta *= 1 - alpha**2
        alpha = -(r[k] + np.dot(np.flip(r[:k]), y[:k])) / beta
        y[:k] += alpha * np.flip(y[:k])
        y[k] = alpha
    return y @ SERIES


def causal_attention(x):
    keys, out = SQUARE[:, :3] * x, np.zeros((N, 3))
    for t in range(N):
        out[t] = softmax(keys[: t + 1] @ keys[t]) @ SQUARE[: t + 1, 3:6]
    return np.sum(out**2)


def risk_sets(x):
    score, total = SQUARE[:, :3] @ x, 0.0
    for i in range(N):
        total += logsumexp(score[SERIES[i] <= SERIES]) - score[i]
    return total


def sparse_rows(x):
    values, y = np.cos(x[0] * COLUMNS), np.empty(N)
    for row in range(N):
        y[row] = (
            values[STARTS[row] : STARTS[row + 1]] @ SERIES[COLUMNS[STARTS[row] : STARTS[row + 1]]]
        )
    return y @ y


def over_a_slice(x):
    y, total = SERIES * x[0], 0.0
    for i in range(N):
        for k, (a, b) in enumerate(zip(y[:i], SERIES[i:], strict=False)):
            total += np.sin(a * b + k)
    return total


def over_a_selection(x):
    y, total = SERIES * x[0] + 0.1, 0.0
    for i in np.flatnonzero(y > 0):
        total = 0.9 * total + np.log(y[i])
    return total


def shrinking(x):
    points = SERIES * x[0]
    for _ in range(N - 1):
        points = (1 - x[1] / 4) * points[:-1] + x[1] / 4 * points[1:]
    return points.item()


def shrinking_until_one_is_left(x):
    rest, total = SERIES * x[0], 0.0
    while len(rest) > 1:
        total, rest = total + rest.std(), rest[1:]
    return total + rest[0]


def growing(x):
    ys = np.array([x[0]])
    for t in range(N):
        ys = np.append(ys, np.tanh(ys.mean() + x[1] * SERIES[t]))
    return ys.reshape(1, N + 1)[0, 1:] @ SERIES


def growing_by_rows_in_a_branch(x):
    rows = np.empty((0, 3))
    for t in range(N):
        if SERIES[t] * x[0] > 0.1234:
            rows = np.vstack([rows, x * SERIES[t] + 0.01 * rows.sum(0)])
    return np.sum(rows**2) / len(rows)


def growing_to_a_limit(x):
    last, total = np.zeros(0), 0.0
    for t in range(N):
        last = np.append(last, x[0] * SERIES[t])[-7:]
        total += last.max() * last.size
    return total


def thinning_out(x):
    alive, total = 2 + SERIES * x[0], 0.0
    for _ in range(N):
        alive = alive[alive > 0.3123] * 0.97
        total += alive.sum()
    return total


def slices_from_branches(x):
    y, total = SERIES * x[0], 0.0
    for t in range(1, N):
        part = y[:t] if y[t] > 0 else y[t:]
        total += part.mean()
    return total


def masks_on_captured_data(x):
    fit = SQUARE[:, :3] @ x
    good = abs(fit - SERIES) < 1.5
    return np.mean((fit[good] - SERIES[good]) ** 2) + (SQUARE[good].T @ fit[good]).sum()


PROGRAMS = [
    *(cholesky, householder, levinson_durbin, causal_attention, risk_sets, sparse_rows),
    *(over_a_slice, over_a_selection, shrinking, shrinking_until_one_is_left, growing),
    *(growing_by_rows_in_a_branch, growing_to_a_limit, thinning_out, slices_from_branches),
    masks_on_captured_data,
]


def nodes_of(f, *args):
    return [inner for node in traced_region(f, args).nodes for inner in node.walk()]


@pytest.mark.parametrize(
    ("f", "call"), [(f, ("bare", "compiled")[i % 2]) for i, f in enumerate(PROGRAMS)]
)
def test_on_xla(f, call):
    with warnings.catch_warnings(action="error", category=ad.PerformanceWarning):
        agrees(lambda: f, call)


@pytest.mark.parametrize("f", PROGRAMS)
def test_it_is_rolled(f):
    assert len(nodes_of(f, X)) < 700


@pytest.mark.parametrize("f", [cholesky, risk_sets, growing])
def test_second_order(f):
    direction, slope = np.array([0.5, -0.3, 0.2]), ad.compile(ad.grad(f))
    got = ad.grad(lambda x: ad.grad(f)(x) @ direction)(X)
    expected = (slope(X + 1e-5 * direction) - slope(X - 1e-5 * direction)) / 2e-5
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6)


def test_a_sparse_row_costs_the_longest_row():
    loop = next(node for node in traced_region(sparse_rows, (X,)).nodes if node.regions)
    sizes = {y.size for node in loop.regions[0].nodes for y in node.results}
    assert sizes <= {0, 1, 2, 3, 4, N}


def test_a_window_costs_its_width():
    def f(x):
        y = SERIES * x[0]
        return sum(np.sin(y[max(0, t - 20) : t + 1]).sum() for t in range(N))

    assert {node.results[0].size for node in nodes_of(f, X) if node.op is ops.sin} == {21}


def test_masks_under_vmap():
    def f(row):
        out = np.zeros(N)
        out[row > 0] = np.log(row[row > 0])
        return out @ SERIES + row[row < 0].max() + row[: np.argmax(row)].sum()

    np.testing.assert_allclose(ad.vmap(f)(SQUARE), list(map(f, SQUARE)))
    np.testing.assert_allclose(ad.vmap(ad.grad(f))(SQUARE)[3], ad.grad(f)(SQUARE[3]))


def test_a_new_count_needs_no_new_program(compiles):
    for scale in (1.0, 2.0, 3.0):
        ad.gradient(lambda y: np.sum(np.sin(y[y > 0.5]) ** 2), np.tile(SERIES, 3000) * scale)
    assert compiles() <= 1


@pytest.mark.parametrize("call", [ad.grad, lambda f: ad.compile(ad.grad(f))])
@pytest.mark.parametrize(
    ("term", "error"),
    [
        (lambda y, i: y[i + 1 :].max(), "zero-size array"),
        (lambda y, i: (y[: i + 2] + y[i:]).sum(), "broadcast"),
        (lambda y, i: y[:i] @ y[2 : i + 2], "not aligned"),
    ],
)
def test_errors_are_numpys(call, term, error):
    def f(x):
        return sum(term(SERIES * x[0], i) for i in range(N))

    with pytest.raises(ValueError, match=f"(?s)test_varying_lengths.py.*{error}"):
        np.asarray(call(f)(X))


def test_what_has_no_rule_falls_back():
    def f(x):
        y = SERIES[:12] * x[0]
        chosen = y[y > 0]
        return sum(np.fft.fft(y[:i]).real[-1] + np.kron(chosen, x)[i] for i in range(1, 12))

    agrees(lambda: f, "bare")


def write_into_the_rest(x):
    y = rest = SERIES * x[0]
    for _ in range(N // 2):
        rest = rest[1:][::-1]
    rest[0] = x[1]
    y[N // 2] += x[2]
    return y @ SERIES + rest @ SERIES[: len(rest)]


def write_into_a_chosen_selection(x):
    y = SERIES * x[0]
    low, high = y[y < 0.1], y[y > 0.1]
    chosen = low if y[1] > 0 else high
    chosen[1:] *= x[2]
    return low.sum() + 2 * high.sum()


def write_into_a_settled_selection(x):
    y = SERIES * x[0]
    low, high = y[y < 0.1], y[y > 0.1]
    chosen = low if y[1] < 9 else high
    total = np.fft.fft(low).real.sum()
    low[0] = x[1]
    return total + chosen.sum()


@pytest.mark.parametrize(
    "f", [write_into_the_rest, write_into_a_chosen_selection, write_into_a_settled_selection]
)
def test_a_write_reaches_the_other_names(f):
    agrees(lambda: f, "bare")


def test_a_length_is_a_real_integer_where_it_can_be():
    @functools.cache
    def weights(n):
        return np.random.default_rng(n).permutation(n) * n**-2 / n.bit_length()

    def f(x):
        y = SERIES * x[0]
        chosen, order = y[y > 0], np.random.default_rng(0).permutation(np.flatnonzero(y > 0))
        pairs = np.zeros(2 * chosen.size)
        pairs.reshape(-1, 2)[:, 0] = y[order]
        return chosen @ weights(len(chosen)) + pairs[:9].sum()

    agrees(lambda: f, "bare", times=2)


def test_a_sparse_selection_costs_what_it_selects():
    data, sizes = np.arange(50_000.0), set()

    def f(x):
        y = data * x[0]
        y = y[y < 9.5]
        sizes.add(padded_of(y).size)
        return np.sin(y).sum()

    agrees(lambda: f, "bare")
    assert sizes == {10, 16}, "in plain NumPy, and traced"


def test_a_selection_that_is_kept_becomes_an_array():
    def make():
        kept = {}

        def f(x):
            kept["large"], kept["where"] = x[x > 1.5], np.nonzero(x > 1.5)[0]
            return kept["large"].sum()

        return f, lambda: kept

    agrees(make, "bare")


def test_a_length_with_no_bound_is_refused():
    with pytest.raises(ad.TracingError, match="no bound"):
        ad.compile(lambda n: np.ones(n).sum())(np.int64(3))
    assert ad.compile(lambda n: np.ones(min(n, 9)).sum())(np.int64(3)) == 3


def test_a_list_times_a_traced_count_is_repeated():
    agrees(
        lambda: lambda x: np.sum([1.0] * int((x > 0).sum()) * x) + len([0] * (x > 0).sum()), "bare"
    )


def test_a_refusal_names_the_line_that_made_the_selection():
    def f(x):
        return x[x > 0]

    with pytest.raises(ad.TracingError, match=f"selection from .*:{f.__code__.co_firstlineno + 1}"):
        ad.compile(f)(X)
