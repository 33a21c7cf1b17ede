"""A call of each supported function that is not a ufunc. Free names come from `INPUTS`."""

import math

import numpy as np
import scipy.linalg
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from scipy import special

from tests.support.references import wave

NAMESPACE = {
    "np": np,
    "la": np.linalg,
    "fft": np.fft,
    "math": math,
    "special": special,
    "sl": scipy.linalg,
    "strided": as_strided,
    "windows": sliding_window_view,
    "done": lambda _, array: array,  # for functions that work in place
}

INPUTS = {
    "x": 0.3,
    "y": 1.7,
    "v": wave(5),
    "w": wave(5, phase=1),
    "u": wave(3, phase=2),
    "p": 1.5 + wave(5, phase=3),
    "grid": np.array([-1.5, -0.4, 0.1, 0.35, 0.9]),
    "gaps": np.array([[0.5, np.nan, -1.2], [2.0, 0.7, np.nan], [0.1, 0.9, 1.4]]),
    "m": wave(3, 4),
    "n": wave(4, 3, phase=1),
    "tall": wave(5, 3, phase=4),
    "s": wave(3, 3) + 2 * np.eye(3),
    "spd": wave(3, 3) @ wave(3, 3).T + np.eye(3) + 0.1 * wave(3, 3, phase=2),
    "stack": wave(2, 3, 3, phase=5) + 2 * np.eye(3),
    "t": wave(2, 3, 4),
    "z": wave(5, dtype=complex),
    "zm": wave(3, 4, dtype=complex),
    "zs": wave(3, 3, dtype=complex) + 3 * np.eye(3),
    "single": wave(3, 4, dtype=np.float32),
    "empty": np.zeros((0, 3)),
    "i": np.array([2, 0, -1, 2]),
    "labels": np.array([1, 3, 0, 1, 1]),
    "small": np.array([[3, -7, 100], [90, 0, -128]], np.int8),
    "mask": np.array([True, False, True, True, False]),
}

COMPILABLE = """
np.array([[x, 1], [y, x * y]])
np.array(m, dtype=complex, ndmin=3), np.asarray([u, 2 * u]), np.asanyarray(x)
np.ascontiguousarray(m.T), np.asfortranarray(m), np.copy(m.T), m.T.copy(), np.astype(v, complex)
(10 * v).astype(int), (100 * p).astype(np.uint8), v.astype(bool), z.astype(bool)
np.float64(x), np.complex128(x), np.int64(10 * y), np.bool_(x), np.float64(v)
np.float32(small), np.float16(small), np.complex64(small), np.int8(i), np.int16(i), np.int32(i)
np.uint8(small), np.uint16(small), np.uint32(small), np.uint64(small)
np.zeros_like(m.T) + m.T, np.ones_like(v, int), np.empty_like(m, shape=(2,)).shape
np.full((2, 3), x), np.full_like(m, y), np.full((2, 3), u), np.full_like(i, y)
np.linspace(x, y, 4), np.linspace(u, 2, 3, endpoint=False, retstep=True, axis=1)
np.logspace(x, y, 3, base=2), np.geomspace(x, y, 4)
np.result_type(single, x) == np.float32, np.iscomplexobj(z), np.isrealobj(z), np.can_cast(v, int)
np.shape(m), np.ndim(m), np.size(m), np.size(m, 1)
m[1], m[1, 2], m[:, -1], m[::-1, 1::2], m[..., None, 0], m[5:, :], m[1, ..., 2], t[-1, 2:0:-1]
m[i], m[:, i], m[i, i], m[i[:, None], [0, 1]], t[1, :, i], t[:, i, 1], t[[0, 1], ..., [1, 2]]
m[i[0]], m[i[0], i[2]], m[i[1]][1:], m[[]], m[np.array(1)], v[[True, False, True, False, True]]
m[True], m[False], m[None, i, None], m.flat[5], m.flat[i], m.item(1, 2), u.tolist()
done(m.__setitem__((slice(None, None, -2), slice(1, None, 2)), x), m)
done(m.__setitem__(i, np.outer(m[0], m[1])), m), done(n.__setitem__((i, i), x), n)
done(v.__setitem__(v > 0, x), v), done(t.__setitem__((..., u > 0, slice(None)), m[0]), t)
done(v.fill(x), v), done(np.copyto(m, n[:, 0], where=m > 0), m), done(np.fill_diagonal(s, u), s)
done(np.add.at(v, i, m[0]), v), done(np.subtract.at(m, (i, i), x), m)
done(np.maximum.at(v, i, m[0]), v), done(np.minimum.at(w, i, m[0]), w)
done(np.put(m, i, u), m), done(np.putmask(v, mask, u), v), done(np.place(w, mask, u[:2]), w)
done(np.put_along_axis(m, np.argmax(m, 1, keepdims=True), x, 1), m)
np.take(m, i), np.take(m, i, 1), np.take(u, 3 * i, mode="wrap"), np.take(u, 3 * i, mode="clip")
np.take_along_axis(m, np.argsort(m, 0), 0), np.take_along_axis(m, i, None)
np.select([v > 0.5, v < 0], [w, x], y), np.choose(labels, [v, w, p, x])
np.unravel_index(np.argmax(m), m.shape), np.count_nonzero(m > 0, 0), m[np.ix_(i, i)]
m.reshape(2, -1), np.reshape(m, (4, 3), order="F"), m.T.reshape(-1), m.ravel("F"), m.T.ravel("K")
m.flatten(), m.T.flatten("F"), m.view(), np.transpose(t, (1, 2, 0)), t.mT, la.matrix_transpose(m)
np.swapaxes(t, 0, -1), np.moveaxis(t, 0, -1), np.rollaxis(t, 2), np.matrix_transpose(t)
np.squeeze(t[:1, :, :1]), np.expand_dims(m, (0, -1)), np.atleast_1d(x), np.atleast_2d(v, m)
np.atleast_3d(v), np.broadcast_to(u, (2, 3)), np.broadcast_arrays(u, m[:, :1])
np.flip(m), np.flip(t, 1), np.flipud(m), np.fliplr(m), np.rot90(m), np.rot90(t, 3, (2, 0))
np.diagonal(m, 1), np.diagonal(t, -1, 2, 1), la.diagonal(t), np.diag(m, -1), np.diag(u, 1)
np.diagflat(m[:2, :2], -1), np.tril(m), np.triu(t, 1), np.tril(u, -1), np.trace(m, 1), la.trace(t)
s[np.diag_indices_from(s)], s[np.tril_indices_from(s, -1)], s[np.triu_indices_from(s, k=1)]
windows(v, 3), windows(m, (2, 2)), windows(t, 2, axis=1)
np.real(z), np.imag(z), v.real, v.imag, z[0].imag, np.angle(z), np.angle(v, deg=True)
np.concatenate([m, n.T, np.ones((1, 4), int)]), np.concatenate([m, v], None), np.append(v, x)
np.stack([v, w], -1), np.vstack([v, w]), np.hstack([x, v]), np.dstack([v, w])
np.column_stack([u, m]), np.block([[s, m], [u, n[:, 0]]]), np.r_[x, 0:2, v], np.c_[v, w]
np.mgrid[x:y:3j, 0:2], np.ogrid[x:y:3j, 0:2], np.r_["0,2", v, w]
np.split(m, 2, 1), np.array_split(v, 3), np.split(v, [1, 4]), np.unstack(m, axis=1)
np.hsplit(m, 2), np.vsplit(m, 3), np.dsplit(t, [1])
np.roll(v, 2), np.roll(m, -5), np.roll(t, (1, -1), (1, 2)), np.roll(empty, 1, 0)
np.tile(u, 2), np.tile(m, (2, 1, 2)), np.repeat(m, 2, 1), np.repeat(u, [1, 0, 3]), m.repeat(2)
np.resize(u, (2, 4)), np.delete(m, [0, 2], 1), np.insert(v, 1, x), np.insert(m, 1, u, 1)
np.meshgrid(u, v), np.meshgrid(u, v, [1, 2], indexing="ij", sparse=True)
np.pad(m, 1), np.pad(v, (2, 0), constant_values=x), np.pad(m, 1, constant_values=(x, y))
[np.pad(m, ((1, 2), (5, 0)), mode) for mode in ("edge", "wrap", "reflect", "symmetric")]
[np.pad(m, 2, mode) for mode in ("mean", "maximum")], np.pad(v, 1, "minimum", stat_length=2)
np.pad(m, 2, "linear_ramp", end_values=(1, 2)), np.pad(v, 2, "reflect", reflect_type="odd")
np.apply_along_axis(lambda row: np.outer(row, row[:2]), 1, t)
np.where(m > 0, m, x), np.where(u, 1, 2), np.where(single > 0, single, 0.5) > 0
np.clip(v, -0.5, x), v.clip(max=0.2), np.clip(small, -1000, 5), np.round(10 * v, 1), np.around(z)
np.nan_to_num(gaps, nan=x), np.nan_to_num(z), np.fix(9 * v), np.isposinf(v), np.isneginf(v)
np.isreal(z), np.iscomplex(z), np.isclose(v, v + 1e-9), np.allclose(v, w), np.array_equal(v, v)
np.sinc(v), np.sinc(0.01 * v), np.sinc(z), np.unwrap(9 * v), np.unwrap(9 * m, axis=0, period=4)
np.sum(t), t.sum((0, -1), keepdims=True), np.sum(m, 0, initial=x, where=m > 0), np.sum(empty, 0)
np.sum(small), np.sum(mask), small.sum(dtype=np.int8), np.prod(small, 1), np.sum([x, y])
np.prod(t, (0, 2)), np.prod(z), np.prod(empty, 0), np.mean(m, 1), np.mean(small), np.mean(zm, 0)
np.max(t, 1), np.amax(m), np.min(t, (0, 1), keepdims=True), np.amin(m, 0, initial=-0.5), np.max(z)
np.max(m, 1, where=m < 0.5, initial=-2), np.ptp(m, 0), np.any(m > 0.9, 0), np.all(m), np.max(mask)
np.var(m), np.var(t, 1, ddof=1), np.std(zm, 1, keepdims=True), np.std(small), single.var() > 0
np.mean(m, 1, where=m > -0.5), np.std(m, 1, where=m > -0.9, correction=1)
np.argmax(m), np.argmin(t, 1, keepdims=True), np.argmax(gaps, 1), np.argmin(small, 0), np.argmax(z)
np.cumsum(m), np.cumsum(t, 1), np.cumprod(m, 1), np.cumprod(z), np.cumsum(mask), np.cumsum(empty, 0)
np.cumulative_sum(m, axis=1, include_initial=True), np.cumulative_prod(v, include_initial=True)
np.average(m), np.average(m, 0, p[:3], returned=True), np.average(v, weights=p, keepdims=True)
np.cov(m), np.cov(v, w, bias=True), np.cov(tall, rowvar=False, aweights=p), np.cov(zm), np.cov(v)
np.cov(v, w, fweights=labels), np.corrcoef(m), np.corrcoef(v, w)
np.nansum(gaps), np.nanprod(gaps, 0), np.nancumsum(gaps, 1), np.nancumprod(gaps), np.nanmean(gaps, 0)
np.nanmax(gaps, 1), np.nanmin(gaps), np.nanargmax(gaps, 0), np.nanargmin(gaps)
np.nanvar(gaps, 1, ddof=1), np.nanstd(gaps), np.nanmedian(gaps, 1), np.nanmax(gaps[:1], 0)
np.nanquantile(gaps, [0.2, 0.9], 0), np.nanpercentile(gaps, 30, keepdims=True)
np.median(v), np.median(t, (0, 2), keepdims=True), np.median(gaps, 0), np.median(small)
np.quantile(m, x), np.percentile(t, [10, 100], 1), np.quantile(single, 0.3) > 0
[np.quantile(v, [0.3, 0.6], method=k) for k in ("lower", "nearest", "midpoint", "hazen")]
np.sort(m, 0), np.sort(m, None), np.sort(gaps), np.sort(z), np.argsort(i, kind="stable")
done(v.sort(), v), np.lexsort([w, labels]), np.partition(w, 2)[2], np.argpartition(p, 1)[1]
done(v.partition(3), v)[3], np.isin(labels, i), np.isin(labels, [1], invert=True)
np.searchsorted(grid, m), np.searchsorted([0, 1, 1, 3], labels, "right"), np.digitize(v, grid[::-1])
np.histogram(v, [*grid], weights=w), np.histogram(m, 3), np.histogram(m, 4, (-0.5, 1), density=True)
np.histogram_bin_edges(v, 3)
np.diff(m), np.diff(t, 2, 1), np.diff(v, prepend=x, append=u), np.diff(mask), np.ediff1d(m, x)
np.gradient(m), np.gradient(v, x, edge_order=2), np.gradient(v, grid, edge_order=2)
np.gradient(tall, grid, y), np.gradient(i), np.trapezoid(v, grid), np.trapezoid(m, dx=x, axis=0)
np.interp(m, grid, v), np.interp(x, grid, z), np.interp(3 * u, grid, v, x, y)
np.interp(5 * u, grid, v, period=3), np.interp(u, [0.0], [2.0])
[np.convolve(v, m[0], k) for k in ("full", "same", "valid")], np.convolve(u, z), np.convolve(i, i)
[np.correlate(m[0], v, k) for k in ("full", "same", "valid")], np.correlate(z, zm[0], "same")
np.polyval(u, m), np.polyval([1, 2], x), np.polyder(v, 2), np.polyint(u, 2, [1, 2]), np.vander(u, 4)
np.polyadd(u, v), np.polysub(u, v), np.polyfit(grid, v, 2), np.polyfit(grid, tall, 1, w=p)
np.polymul(u, v), np.polydiv(v, u), np.poly(u), np.poly(s), np.roots([1, -y, x]).real
np.histogram2d(v, w, 2, weights=p), np.histogramdd(tall, (2, 1, 2), density=True), np.sort_complex(v)
np.apply_over_axes(np.sum, t, (0, 2)), np.array_equiv(v, x), np.einsum_path("ij,jk", m, n)[0]
np.unpackbits(np.packbits(mask)), np.ravel_multi_index((labels, labels), (4, 5)), np.common_type(v) is float
np.require(m, None, "F"), np.asarray_chkfinite(v), np.broadcast(m, x).shape, strided(v, (2, 2), (8, 16))
np.shares_memory(v, v[1:]), np.may_share_memory(v, w), np.real_if_close(z), np.emath.logn(y, v)
[getattr(np.emath, k)(2 * v) for k in ("sqrt", "log", "log2", "log10")], np.emath.power(v, x)
np.emath.arccos(z), np.emath.arcsin(z), np.emath.arctanh(z), np.finfo(x).eps, np.iinfo(i[0]).max
m @ n, u @ m, n @ u, u @ u, t @ n, stack @ t, stack[:1] @ t, la.matmul(s, zm), empty.T @ empty
small @ small.T, (m > 0) @ (n > 0), np.dot(t, n), np.dot(m, t.mT), np.dot(x, v), np.inner(t, m)
np.vdot(zm, m), np.outer(u, z), la.outer(u, v), np.vecdot(zm, m), la.vecdot(zm, m, axis=0)
np.matvec(stack, u), np.vecmat(z[:3], stack), np.kron(m, u), np.kron(s[:2], m)
np.tensordot(t, m), np.tensordot(t, n, ([2, 1], [0, 1])), la.tensordot(u, u, axes=1), np.tensordot(u, v, 0)
np.einsum("ij,jk", m, n), np.einsum("bij,bjk->kib", stack, t), np.einsum("ii->i", s), np.einsum("ii", s)
np.einsum("...j,ij->...i", t, m), np.einsum("i,ij,jk,k->j", u, m, n, u, optimize=True)
np.einsum(m, [1, 0]), np.einsum(m, [0, 1], u, [0], [1]), np.einsum("ij,ij->j", m, m[:1])
np.cross(u, n), np.cross(m, n, axisa=0, axisc=0), la.cross(u, s), la.multi_dot([u, m, n, s])
la.norm(t), la.norm(z), la.norm(m, axis=0, keepdims=True), la.norm([x, y]), la.norm(i)
[la.norm(v, k) for k in (0, 1, 3, 0.5, np.inf, -np.inf)], la.vector_norm(t, axis=(0, 2), ord=3)
[la.norm(m, k) for k in ("fro", "nuc", 1, -1, 2, -2, np.inf)], la.matrix_norm(t, keepdims=True)
la.solve(s, u), la.solve(stack, m), la.solve(zs, zm), la.inv(stack), la.inv(zs), la.inv(empty[:, :0])
la.det(s), la.det(stack[:, ::-1]), la.det(zs), la.det(empty[:, :0]), la.det(small[:, :2])
la.slogdet(stack[:, ::-1]), la.slogdet(zs), la.cond(s), la.cond(s, 1), la.matrix_rank(m)
la.cholesky(spd), la.cholesky(spd, upper=True), la.cholesky(zs), la.cholesky(stack @ stack.mT)
la.eigvalsh(stack), la.eigvalsh(zs, "U"), la.eigh(s).eigenvectors ** 2, abs(la.eigh(zs, "U")[1])
la.svdvals(t), la.svd(zm, compute_uv=False), [abs(k) for k in la.svd(m)]
[abs(k) for k in la.svd(tall, False)], [abs(k) for k in la.svd(zm, False)], la.svd(stack).U ** 2
abs(la.eigvals(stack)), la.eig(zs), la.matrix_rank(s, hermitian=True), la.tensorsolve(s[:, :, None], u, (0, 2))
[abs(k) for k in la.svd(zs, hermitian=True)], la.svd(stack, compute_uv=False, hermitian=True)
la.qr(tall), la.qr(m), la.qr(n, "complete"), la.qr(zm.T), la.qr(stack, "r")
la.pinv(m), la.pinv(zm.T), la.pinv(stack), la.pinv(s, hermitian=True), la.pinv(np.outer(u, v), 1e-9)
la.pinv(m, 0.6), la.lstsq(tall, w, 0.6)[0], la.lstsq(tall, v), la.lstsq(m, s), la.lstsq(zm.T, n, rcond=None)
[la.matrix_power(stack, k) for k in (0, 1, 5, -2)], la.tensorsolve(s[:, None], u), la.tensorinv(s, 1)
sl.solve_triangular(s, u), sl.solve_triangular(zs, m, "C", True), sl.solve_triangular(s, m, 1, False, True)
sl.cho_solve((s, True), u), sl.cho_solve(sl.cho_factor(zs), m), sl.cholesky(spd), sl.solve(s, m), sl.inv(s)
fft.fft(v), fft.fft(zm, 5, 0, "ortho"), fft.ifft(z, 3), fft.ifft(m, norm="forward"), fft.fft(i)
fft.rfft(v), fft.rfft(m), fft.rfft(m, 6, 0), fft.irfft(z), fft.irfft(zm, 5, 0, "ortho"), fft.irfft(v, 4)
fft.hfft(z), fft.hfft(z, 5, norm="forward"), fft.ihfft(v, norm="ortho"), fft.ihfft(m)
fft.fft2(t), fft.ifft2(zm, (2, 5)), fft.rfft2(t, axes=(2, 0)), fft.irfft2(zm), fft.fftn(t[None])
fft.ifftn(t, axes=(0, 2)), fft.rfftn(t), fft.irfftn(zm, (3, 5), (0, 1))
fft.fftshift(m), fft.ifftshift(m, 0), fft.fftfreq(5, x), fft.rfftfreq(4, x)
special.logsumexp(m), special.logsumexp(t, (0, 2), keepdims=True), special.logsumexp([x, y])
special.logsumexp(v, b=w, return_sign=True), special.softmax(m, 1), special.log_softmax(m)
[f(x) for f in (math.sin, math.cos, math.tan, math.asin, math.acos, math.atan, math.atanh)]
[f(y) for f in (math.sinh, math.cosh, math.tanh, math.asinh, math.acosh, math.sqrt, math.cbrt)]
[f(y) for f in (math.exp, math.exp2, math.expm1, math.log, math.log2, math.log10, math.log1p)]
[f(y) for f in (math.erf, math.erfc, math.gamma, math.lgamma, math.fabs, math.degrees, math.radians)]
[f(y, -x) for f in (math.atan2, math.copysign, math.fmod, math.pow, math.hypot, math.isclose)]
math.isnan(x), math.isinf(x), math.isfinite(x), math.log(y, x), math.fsum(v), math.dist(v, w)
abs(-x), sum(v), sum(m), pow(y, x), max(v), min(x, y, 1), max(x, 0.0), divmod(y, x), round(y, 2) > 1
""".strip().splitlines()

# The size of the result depends on the values, so these work only outside `compile`.
NEEDING_VALUES = """
v[mask], m[m > 0], t[:, u > 0, 1:], v[: i[0]], done(v.__setitem__(mask, u), v)
np.nonzero(m > 0), np.flatnonzero(mask), np.argwhere(m > 0), np.where(mask)
np.nonzero(m[:0]), np.flatnonzero(m[:0]), np.argwhere(m[:0]), m
np.compress(u > 0, m, 0), np.extract(m > 0, m), np.arange(x, y, 0.5), np.arange(i[0])
np.unique(v), np.unique(labels, True, True, True), np.bincount(labels, v), np.bincount(labels, None, 6)
np.unique_all(v), np.unique_counts(labels), np.unique_inverse(v), np.sort(np.unique_values(v))
np.union1d(u, v), np.intersect1d(labels, i), np.setdiff1d(v, u), np.setxor1d(labels, i), np.trim_zeros(v)
np.piecewise(v, [v < 0, v > 0.5], [np.cos, x, lambda k: k**2]), np.repeat(u, labels[:3])
""".strip().splitlines()


def as_function(expression):
    """The function of the inputs that `expression` names, and those inputs."""
    everything = eval(f"lambda: ({expression})").__code__
    used, codes = set(), [everything]
    while codes:
        used.update((code := codes.pop()).co_names)
        codes += [inner for inner in code.co_consts if hasattr(inner, "co_names")]
    names = [name for name in INPUTS if name in used]
    return eval(f"lambda {', '.join(names)}: ({expression})", NAMESPACE), [INPUTS[n] for n in names]
