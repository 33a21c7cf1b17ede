"""Time our transforms beside JAX's, turn about in one process. A ratio above 1 means we are ahead.

python benchmarks/against_jax.py
"""

import statistics
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import autodiff as ad

Function = Callable[..., Any]
rng = np.random.default_rng(0)


def normal(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32) / np.float32(shape[0] ** 0.5)


def layers(xp: ModuleType) -> Function:
    return lambda x, w1, w2: xp.tanh(xp.tanh(x @ w1) @ w2)


def loss(xp: ModuleType) -> Function:
    return lambda ws, x, y: ((layers(xp)(x, *ws) - y) ** 2).sum()


def weights(*sizes: int) -> tuple[np.ndarray, ...]:
    return normal(*sizes[:2]), normal(*sizes[1:])


def sweep(u: np.ndarray, a: np.ndarray) -> Any:
    for i in range(1, len(u)):
        u[i] = np.tanh(u[i - 1] * a[i] + u[i])
    return (u**2).sum()


def sweep_in_jax(u: Any, a: Any) -> Any:
    def step(i: Any, u: Any) -> Any:
        return u.at[i].set(jnp.tanh(u[i - 1] * a[i] + u[i]))

    return (jax.lax.fori_loop(1, len(u), step, u) ** 2).sum()


# Ours, then each way that JAX offers, of which the fastest counts; then the inputs.
CASES: dict[str, tuple[Function, list[Function], tuple[Any, ...]]] = {
    "gradient": (
        ad.grad(loss(np)),
        [jax.grad(loss(jnp))],
        (weights(784, 512, 256), normal(256, 784), normal(256, 256)),
    ),
    "jacobian 1000 x 1000": (
        lambda x, *ws: ad.jacobian(layers(np), x, *map(ad.Const, ws))[0],
        [jax.jacfwd(layers(jnp)), jax.jacrev(layers(jnp))],
        (normal(1000), *weights(1000, 1000, 1000)),
    ),
    "hvp": (
        lambda ws, vs, *data: ad.hvp(lambda ws: loss(np)(ws, *data), ws, vs),
        [lambda ws, vs, *data: jax.jvp(lambda ws: jax.grad(loss(jnp))(ws, *data), (ws,), (vs,))[1]],
        (weights(784, 512, 256), weights(784, 512, 256), normal(256, 784), normal(256, 256)),
    ),
    "per-example gradients": (
        ad.vmap(ad.grad(loss(np)), (None, 0, 0)),
        [jax.vmap(jax.grad(loss(jnp)), (None, 0, 0))],
        (weights(256, 128, 64), normal(128, 256), normal(128, 64)),
    ),
    **{
        f"scalar sweep of {size}": (
            ad.grad(ad.trace(sweep), (0, 1)),
            [jax.grad(sweep_in_jax, (0, 1))],
            tuple(rng.standard_normal((2, size), np.float32)),
        )
        for size in (2_000, 20_000)
    },
}


def seconds(run: Callable[[], Any], repeats: int = 3) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        run()
    return (time.perf_counter() - start) / repeats


def runner(compiled: Function, wait: Function, inputs: Any) -> Callable[[], Any]:
    return lambda: wait(compiled(*inputs))


def measure(ours: Function, theirs: list[Function], inputs: tuple[Any, ...]) -> str:
    mine = runner(ad.compile(ours), ad.block_until_ready, ad.to_device(inputs))
    others = [runner(jax.jit(f), jax.block_until_ready, jax.device_put(inputs)) for f in theirs]
    for other in others:
        for a, b in zip(*map(jax.tree.leaves, (ad.to_host(mine()), other())), strict=True):
            if np.linalg.norm(a - b) > 2e-3 * np.linalg.norm(b):
                raise AssertionError("the results differ")
    rounds = [[seconds(run) for run in (mine, *others)] for _ in range(21)]
    medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
    best = min(range(1, len(medians)), key=medians.__getitem__)
    ratio = statistics.median(times[best] / times[0] for times in rounds)
    return f"{1e3 * medians[0]:8.2f} ms  jax {1e3 * medians[best]:8.2f} ms  ratio {ratio:5.2f}"


if __name__ == "__main__":
    print(f"jax {jax.__version__} on {ad.devices()[0].device_kind}")
    for name, case in CASES.items():
        print(f"{name:22} {measure(*case)}", flush=True)
