"""Slices and masks whose size is traced give what NumPy gives, errors included."""

import pytest

from tests.support.slices import EVERY_END, assert_agrees

# `v` has 6 elements and `a` 6 by 6. `i` and `j` are any integers, and `p` and `q` are 0 to 6.
# `s` is `v[i:j]`, and `m` is a mask of `v`.
# fmt: off
SLICES = [
    "s", "v[i:]", "v[:j]", "v[i:j:2]", "v[i:j:-1]", "v[j:i:-2]", "v[i :: q + 1]", "v[: j : -p - 1]",
    "v[i : i + 2]", "s[::-1]", "s[1:]", "s[:-1][::2]", "s[::-1][i:]", "v[m][i:j]", "v[m][j:i:-2]",
]
READS = [
    "a[i:j, :q]", "a[p % 6, :j]", "a[i:, p % 6]", "a[..., i:j].T", "a[None, i:j, None, 2]", "s[0]",
    "s[-1]", "s[j]", "a[i:j][1, :q]", "a[i:j, [0, 2]]", "a[i:j][[0, -1]]", "a[i:j, i:j][::-1, 1:]",
    "v[m]", "a[m]", "a[:, m]", "a[a > 0.1 * i]", "a[m, :q]", "a[m, m]", "a[2, m]", "s[s > 0]",
    "v[m][::-1]", "v[m][0]", "a[m][:, m]", "a[i:j][a[i:j] > 0]", "v[:p][m[:q]]", "v[m[:q]]", "a[(a > 0)[:, :0]]", "s[m]",
    "a[None][0, :, m]", "a[np.ix_(m, m)]", "a[np.ix_([p % 6, 1], np.arange(q))]",
    "v[np.nonzero(m)]", "a[np.where(a > 0.1 * i)]", "np.argwhere(a[i:j] > 0)", "np.flatnonzero(s > 0)",
    "v[np.arange(p)]", "v[np.arange(q) + p]", "a[np.arange(p), np.arange(q)]", "s[np.argsort(s)]",
    "np.take(s, [0, 1])", "np.take(v, np.arange(p))", "np.compress(m, a, 1)", "np.extract(m, v)",
    "np.delete(v, i)", "np.delete(a, [p % 6, q % 6], 1)", "np.delete(v, slice(i, j))",
    "np.delete(s, 0)", "np.delete(v, m)", "np.delete(a, np.nonzero(m)[0], 0)",
]
WRITES = [
    "v[i:j] = 2.0", "v[i:j] = a[0, :q]", "v[j:i:-1] = v[:p]", "v[i:j] += a[1, i:j]", "s *= s",
    "a[i:j, :q] -= np.outer(s, v[:q])", "a[i:, p % 6] /= 2 + v[0]", "a[:p, :q] = v[:q]",
    "s[1:] = s[:-1]", "s[0] = a[0, 0]", "v[:3] = s", "v[i::2] = 1", "s.fill(a[0, 0]); s",
    "v[m] = np.log(v[m] - 0.25 * i + 0.3123)", "v[m] += 1", "a[m] = v", "a[:, m] *= v[m]",
    "a[a > 0.1 * i] **= 2", "v[m] = a[0, :q]", "s[s > 0] = 0", "t = v[m]; t[0] = 5; t",
    "v[np.arange(p) // 2] = a[0, :p]", "v[np.nonzero(m)[0]] = a[1][m]", "a[[1, 1, 2], :q] = a[3:, :q]",
    "a[np.ix_(m, m)] += np.outer(v[m], v[m])", "np.add.at(v, np.arange(p) // 2, a[0, :p]); v",
    "np.maximum.at(v, np.arange(p) // 2, a[0, :p]); v", "np.exp(a[0, i:j], out=s)",
    "np.copyto(s, a[0, i:j], where=s > 0); s", "np.cumsum(a[0, i:j], out=s)", "s.sort(); s",
    "t = s.copy(); v[:] = 0; t", "t = a[i:j].T; t[0] = 1; t", "np.matmul(a[i:j], v, out=s)",
]
FUNCTIONS = [
    "s + v[:q]", "s * a[:, i:j]", "s[:, None] - v[:q]", "s + v[:3]", "v[m] * s", "v[m] - a[0][m]",
    "np.where(s > 0, s, a[0, i:j])", "np.clip(s, -0.2, 0.3)", "special.expit(s)", "np.divmod(s, 0.3)[1]",
    "2 ** (np.arange(p)[::-1] + 0)", "(s * 1j + 1).conj()", "s.astype(np.float32) > 0", "np.round(s)",
    "np.zeros_like(s) + np.full_like(s, v[0])", "np.interp(s, np.arange(6.0) - 3, v)", "np.polyval(v, s)",
    "s @ a[i:j, 0]", "v[:p] @ v[:q]", "a[:, i:j] @ s", "a[:p, :q] @ a[:q, i:j]", "np.dot(s, s[::-1])",
    "np.outer(s, v[:q])", "np.multiply.outer(s, v[m])", "np.einsum('ij,j->i', a[:p, i:j], s)",
    "np.einsum('i,i', v[:p], v[:q])", "np.tensordot(a[:p], a[:p, :q], (0, 0))", "a[m].T @ a[m]",
    "np.vdot(a[:p, :q], a[:p, :q])", "np.inner(s, s)", "v[:3] @ s",
    "s.sum()", "s.prod()", "s.mean()", "s.std(ddof=1)", "a[i:j, :q].var(0)", "a[m].mean(1, keepdims=True)",
    "s.max()", "a[i:j, :q].min(1)", "s.max(initial=0.1)", "s.argmax()", "a[i:j, :q].argmin()",
    "a[m].argmax(0)", "(s > 0).any()", "(s > 0).all()", "np.count_nonzero(s > 0)", "np.ptp(s)",
    "np.nanmax(s)", "np.nanmean(s)", "np.nanargmax(s)", "np.logaddexp.reduce(s)", "np.maximum.reduce(a[m])",
    "np.linalg.norm(s)", "np.linalg.norm(a[m], 1, axis=1, keepdims=True)", "np.linalg.norm(a[:p, :q])",
    "special.logsumexp(s)", "special.logsumexp(a[m], 1, a[m] ** 2)", "special.softmax(a[:p, : q + 1], 1)",
    "np.average(s, weights=s**2)", "np.average(a[m], 0, v[m] ** 2)", "np.median(s)",
    "np.quantile(v[: p + 1], [0.2, 0.9])", "np.trapezoid(s, a[0, i:j])", "s.sum(where=s > 0)",
    "np.bincount(np.arange(p) // 2, v[:p], 3)", "sum(s)", "max(s)", "min(v[m])", "any(s > 0)",
    "np.cumsum(s)", "np.cumprod(v[m])", "np.cumsum(a[i:j, :q])", "np.maximum.accumulate(s)",
    "np.diff(s)", "np.sort(s)", "np.argsort(a[m], 0)", "np.flip(a[i:j, :q])", "np.flip(v[m])",
    "np.concatenate([v[:p], v[p + 1 :]])", "np.concatenate([s, [1.0], v[m], v[:2]])", "np.append(s, v[0])",
    "np.vstack([a[:p], v, a[m]])", "np.hstack([a[:p, :2], a[:q, i:j]])", "np.stack([s, a[0, i:j]], 1)",
    "np.column_stack([s, v[:q]])", "np.array([s, s**2])", "np.r_[0.5, s]", "a[i:j].ravel()",
    "a[:p, :q].flatten()", "s.reshape(-1, 1)", "s.reshape(1, len(s))", "s.reshape(-1, 2)",
    "a[:p].reshape(2 * p, 3)", "np.tril(a[:p, :q], -1)", "np.atleast_2d(s)", "np.moveaxis(a[None, m], 0, 2)",
    "len(s) + 10 * a[:p, :q].size + 100 * a[:, m].shape[1] + np.size(v[m]) + np.shape(s)[0]",
    "np.arange(p)", "np.arange(p, q)", "np.arange(q, p - 3, -2, dtype=float)", "np.arange(1.0, p)",
    "np.zeros(p) + v[:p]", "np.ones((p, 2, q), int)", "np.ones(p - q)", "np.full(p, v[0])", "np.eye(p, q, 1)",
    "t = np.empty(p); t[:] = v[:p]; t", "np.linspace(v[0], 2, p)", "np.ones(m.sum()) * v[m]",
    "np.roll(s, 2)", "np.roll(a, i, 1)", "np.repeat(s, 2)", "np.tile(v[m], 2)", "np.insert(v, i, a[0, :2])",
    "np.insert(s, -1, 7)", "np.diag(s)", "np.diag(a[i:j, :q])", "np.trace(a[m])", "np.broadcast_to(v[:q], (p, q))",
    "np.split(v, [p, q])[1]", "np.split(a[m], 2, 1)[1]", "np.cross(a[m, :3], v[:3])", "t, u = a[m, :2].T; t * u",
    "np.piecewise(v, [m], [np.exp, 2.0])", "(s.shape == (2 * s).shape) * s", "ad.nn.softmax(v[: p + 1])",
    "np.linalg.solve(a[:p, :p] + 4 * np.eye(p), v[:q])", "np.linalg.inv(a[i:j, :q] + 4 * np.eye(6)[i:j, i:j])",
    "np.linalg.slogdet(a[m][:, m] + 4 * np.eye(m.sum()))[1]", "np.linalg.cholesky(a[m] @ a[m].T + np.eye(m.sum()))",
    "linalg.solve_triangular(a[:p, :p] + 4 * np.eye(p), v[:p], lower=True)", "np.triu(a[i:j, :q], 1)", "all(s > 0)",
    "np.linalg.det(a[:p, :p] + 4 * np.identity(p))", "np.nanmedian(s) + np.nanstd(s)", "np.nanquantile(v[: p + 1], 0.3)",
    "v[max(i, 0) : min(j, 5)]", "np.mean([s, s * s], 0)", "np.array([[s], [s]])", "np.transpose(np.nonzero(a > 0.1 * i))",
    "np.cov(a[: p + 2], rowvar=False)", "t = np.outer(s, s); t.ravel()[::2] += 1; t",
]
# The padding of each is where the function is not defined.
UNDEFINED_IN_THE_PADDING = [
    "np.sqrt(v[v > 0])", "1 / (v[p + 1 :] - v[p % 6])", "t = np.where(m, v, np.nan); t[m] @ t[m]",
    "t = np.where(m, v, np.inf); (t[m] * v[0]).std()", "t = np.where(m, a, np.nan); a @ t[:, m]",
    "t = np.where(m, v, np.nan); special.logsumexp(t[m]) + np.cumsum(t[m]) + np.sort(t[m])",
    "k = np.where(m, 1, 99); v[k[m]]", "k = np.where(m, 1, -1); 2 ** k[m]",
    "with np.errstate(all='raise'): t = np.log(v[v > 0]); t",
    "with ad.with_config(debug_nans=True): t = np.log(v[v > 0]); t",
    "with ad.with_config(strong_zero=False): t = np.sqrt(v[v > 0]) * a[0, 0]; t",
]
# fmt: on


@pytest.mark.parametrize("statement", SLICES)
def test_every_slice(statement):
    assert assert_agrees(statement, EVERY_END[::4])


@pytest.mark.breadth
@pytest.mark.parametrize("statement", READS + WRITES + FUNCTIONS + UNDEFINED_IN_THE_PADDING)
def test_agrees_with_numpy(statement):
    assert assert_agrees(statement)
