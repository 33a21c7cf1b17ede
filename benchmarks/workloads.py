"""Losses as a NumPy user writes them, and as an expert would port them to each peer."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import autodiff as ad

Function = Callable[..., Any]
rng = np.random.default_rng(0)


class Workload(NamedTuple):
    inputs: Callable[[bool], tuple[np.ndarray, ...]]
    """Sized for a CPU, or if it is given True, to fill an H100."""
    variables: int
    """How many of the first inputs are differentiated."""
    numpy: Function
    jax: Function
    eager: Function | None = None
    """For PyTorch and autograd: it takes their module first, and writes into nothing."""


def normal(*shape: int, scale: float = 1.0, dtype: Any = float) -> np.ndarray:
    return (scale * rng.standard_normal(shape)).astype(dtype)


def weights(*shapes: tuple[int, ...]) -> list[np.ndarray]:
    return [normal(*s, scale=np.prod(s[:-1]) ** -0.5, dtype=np.float32) for s in shapes]


def for_all(inputs: Function, variables: int, loss: Function) -> Workload:
    return Workload(inputs, variables, partial(loss, np), partial(loss, jnp), loss)


def log_sum_exp(xp, z):
    peak = xp.amax(z, axis=-1, keepdims=True)
    return xp.log(xp.sum(xp.exp(z - peak), axis=-1, keepdims=True)) + peak


def mlp(xp, first, second, last, x, targets):
    for w in (first, second):
        x = x @ w
        x = xp.where(x > 0, x, 0 * x)
    return xp.sum((log_sum_exp(xp, x @ last) - x @ last) * targets) / len(x)


def mlp_inputs(large):
    batch, width = (16384, 4096) if large else (256, 512)
    targets = np.eye(10, dtype=np.float32)[rng.integers(10, size=batch)]
    layers = weights((784, width), (width, width), (width, 10))
    return *layers, normal(batch, 784, dtype="f4"), targets


def transformer(xp, attend, project, widen, narrow, x, mask):
    def normalised(h):
        h = h - xp.mean(h, axis=-1, keepdims=True)
        return h / xp.sqrt(xp.mean(h * h, axis=-1, keepdims=True) + 1e-5)

    heads = xp.swapaxes((normalised(x) @ attend).reshape(*x.shape[:2], 12, -1), 1, 2)
    queries, keys, values = heads[:, :4], heads[:, 4:8], heads[:, 8:]
    scores = queries @ xp.swapaxes(keys, -1, -2) * keys.shape[-1] ** -0.5 + mask
    odds = xp.exp(scores - xp.amax(scores, axis=-1, keepdims=True))
    mixed = odds / xp.sum(odds, axis=-1, keepdims=True) @ values
    x = x + xp.swapaxes(mixed, 1, 2).reshape(x.shape) @ project
    return xp.mean((x + xp.tanh(normalised(x) @ widen) @ narrow) ** 2)


def transformer_inputs(large):
    batch, length, d = (32, 1024, 1024) if large else (8, 128, 128)
    mask = np.where(np.tri(length, dtype=bool), 0, -1e9).astype(np.float32)
    layers = weights((d, 3 * d), (d, d), (d, 4 * d), (4 * d, d))
    return *layers, normal(batch, length, d, dtype="f4"), mask


def convnet(layer, first, second, head, x):
    features = layer(layer(x, first), second)
    return ((features.reshape(len(x), -1) @ head) ** 2).mean()


def our_layer(x, kernel):
    return ad.nn.max_pool(np.tanh(ad.nn.conv(x, kernel, padding="SAME")), 2)


def jax_layer(x, kernel):
    y = lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))
    return lax.reduce_window(jnp.tanh(y), -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")


def eager_convnet(xp, *args):
    def layer(x, kernel):
        functions = xp.nn.functional
        y = functions.conv2d(x.permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1), padding=1)
        return functions.max_pool2d(xp.tanh(y), 2).permute(0, 2, 3, 1)

    if not hasattr(xp, "nn"):
        raise NotImplementedError
    return convnet(layer, *args)


def convnet_inputs(large):
    batch, side, c = (256, 128, 64) if large else (32, 32, 16)
    layers = weights((3, 3, 3, c), (3, 3, c, 2 * c), (2 * c * (side // 4) ** 2, 10))
    return *layers, normal(batch, side, side, 3, dtype="f4")


def mixture(xp, log_weights, means, log_scales, couplings, x, identity):
    roots = xp.tril(couplings, -1) + xp.exp(log_scales)[:, :, None] * identity
    white = xp.einsum("kij,nkj->nki", roots, x[:, None, :] - means)
    densities = log_weights + xp.sum(log_scales, axis=1) - xp.sum(white**2, axis=2) / 2
    return xp.sum(log_sum_exp(xp, densities)) - len(x) * xp.sum(log_sum_exp(xp, log_weights))


def mixture_inputs(large):
    n, k, d = (20_000, 128, 64) if large else (2000, 25, 20)
    shapes = normal(k, d, scale=0.1), normal(k, d, d, scale=0.1)
    return normal(k), normal(k, d), *shapes, normal(n, d), np.eye(d)


def matrix_chain(xp, a, b, v):
    return xp.sum(xp.tanh(a @ b @ v)) + xp.trace(a @ b)


def matrix_chain_inputs(large):
    n = 6000 if large else 600
    return *normal(2, n, n, scale=n**-0.5), normal(n)


def rnn(xp, recurrent, reading, xs):
    hidden, total = 0 * xs[0], 0.0
    for t in range(len(xs)):
        hidden = xp.tanh(xs[t] @ reading + hidden @ recurrent)
        total = total + xp.sum(hidden**2)
    return total


def jax_rnn(recurrent, reading, xs):
    def step(hidden, x):
        hidden = jnp.tanh(x @ reading + hidden @ recurrent)
        return hidden, jnp.sum(hidden**2)

    return jnp.sum(lax.scan(step, 0 * xs[0], xs)[1])


def rnn_inputs(large):
    steps, batch, width = (64, 1024, 2048) if large else (200, 8, 256)
    recurrent, reading = weights((width, width), (width, width))
    return recurrent / 2, reading, normal(steps, batch, width, dtype="f4")


def one_sample(xp, w, x, y):
    return xp.sum((xp.tanh(w @ x) - y) ** 2)


def per_sample(w, xs, ys):
    total = 0.0
    for i in range(len(xs)):
        total += one_sample(np, w, xs[i], ys[i])
    return total


def per_sample_inputs(large):
    n, width = (32768, 1024) if large else (4000, 64)
    return normal(width, 2 * width, scale=0.8 / width**0.5), normal(n, 2 * width), normal(n, width)


def curvature(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def heat(u, k):
    for _ in range(100):
        u[1:-1, 1:-1] += k[1:-1, 1:-1] * curvature(u)
    return np.sum(u**2)


def jax_heat(u, k):
    u = lax.fori_loop(0, 100, lambda _, u: u.at[1:-1, 1:-1].add(k[1:-1, 1:-1] * curvature(u)), u)
    return jnp.sum(u**2)


def eager_heat(xp, u, k):
    for _ in range(100):
        rows = xp.concatenate(
            [u[1:-1, :1], u[1:-1, 1:-1] + k[1:-1, 1:-1] * curvature(u), u[1:-1, -1:]], 1
        )
        u = xp.concatenate([u[:1], rows, u[-1:]], 0)
    return xp.sum(u**2)


def runge_kutta(xp, x, forcing, dt=0.002):
    slopes = [0 * x]
    for reach in (0, dt / 2, dt / 2, dt):
        y = x + reach * slopes[-1] if reach else x
        slopes.append((xp.roll(y, -1) - xp.roll(y, 2)) * xp.roll(y, 1) - y + forcing)
    return x + dt / 6 * (slopes[1] + 2 * slopes[2] + 2 * slopes[3] + slopes[4])


def lorenz96(xp, x, forcing):
    for _ in range(500):
        x = runge_kutta(xp, x, forcing)
    return xp.mean(x**2)


def lorenz96_inputs(large):
    n = 500_000 if large else 2000
    return normal(n), 8 + normal(n)


def sweep(u, a):
    for i in range(1, len(u)):
        u[i] = np.tanh(u[i - 1] * a[i] + u[i])
    return np.sum(u**2)


def jax_sweep(u, a):
    u = lax.fori_loop(1, len(u), lambda i, u: u.at[i].set(jnp.tanh(u[i - 1] * a[i] + u[i])), u)
    return jnp.sum(u**2)


def correction(u, k, i, j):
    return k[i, j] * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j])


def gauss_seidel(u, k):
    for _ in range(3):
        for i in range(1, len(u) - 1):
            for j in range(1, len(u) - 1):
                u[i, j] += correction(u, k, i, j)
    return np.sum(u**2)


def jax_gauss_seidel(u, k):
    def row(i, u):
        return lax.fori_loop(1, len(u) - 1, lambda j, u: u.at[i, j].add(correction(u, k, i, j)), u)

    return jnp.sum(lax.fori_loop(0, 3, lambda _, u: lax.fori_loop(1, len(u) - 1, row, u), u) ** 2)


def grid(size):
    return normal(size, size), rng.uniform(0.1, 0.2, (size, size))


WORKLOADS = {
    "mlp": for_all(mlp_inputs, 3, mlp),
    "transformer": for_all(transformer_inputs, 4, transformer),
    "convnet": Workload(
        convnet_inputs, 3, partial(convnet, our_layer), partial(convnet, jax_layer), eager_convnet
    ),
    "mixture": for_all(mixture_inputs, 4, mixture),
    "matrix_chain": for_all(matrix_chain_inputs, 3, matrix_chain),
    "rnn": Workload(rnn_inputs, 2, partial(rnn, np), jax_rnn, rnn),
    "per_sample": Workload(
        per_sample_inputs,
        1,
        per_sample,
        lambda w, xs, ys: jax.vmap(partial(one_sample, jnp, w))(xs, ys).sum(),
        lambda xp, w, xs, ys: one_sample(xp, w, xs.T, ys.T),
    ),
    "heat": Workload(lambda large: grid(4096 if large else 256), 2, heat, jax_heat, eager_heat),
    "lorenz96": Workload(
        lorenz96_inputs,
        2,
        partial(lorenz96, np),
        lambda x, f: jnp.mean(lax.fori_loop(0, 500, lambda _, x: runge_kutta(jnp, x, f), x) ** 2),
        lorenz96,
    ),
    # These go one element at a time, so no size would fill a GPU.
    "sweep": Workload(lambda _: tuple(normal(2, 20_000)), 2, sweep, jax_sweep),
    "gauss_seidel": Workload(lambda _: grid(128), 2, gauss_seidel, jax_gauss_seidel),
}
