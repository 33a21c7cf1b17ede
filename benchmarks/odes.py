"""Time gradients through `solve_ivp`, against SciPy's solve alone and diffrax's gradient."""

import importlib.util
import time
import timeit

import numpy as np
from scipy.integrate import solve_ivp

import autodiff as ad


def lotka_volterra(t, y, p):
    return [p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]]


def robertson(t, y, k):
    slow, fast, back = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
    return [back - slow, slow - back - fast, fast]


PREDATORS = lotka_volterra, [1.0, 1.0], np.linspace(0, 10, 101), np.array([1.5, 1.0, 1.0, 3.0])
KINETICS = robertson, [1.0, 0.0, 0.0], np.geomspace(1e-3, 1e5, 41), np.array([0.04, 3e7, 1e4])
CASES = [
    *((PREDATORS, "RK45", rtol, rtol / 1000) for rtol in (1e-3, 1e-6, 1e-9)),
    *((KINETICS, method, 1e-6, 1e-10) for method in ("Radau", "BDF", "LSODA")),
]


def by_scipy(problem, method, rtol, atol):
    f, y0, times, _ = problem

    def loss(p):
        options = {"t_eval": times, "args": (p,), "rtol": rtol, "atol": atol}
        return np.sum(solve_ivp(f, (0, times[-1]), y0, method, **options).y ** 2)

    return loss


def by_diffrax(problem, method, rtol, atol):
    import diffrax
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    f, y0, times, _ = problem
    term = diffrax.ODETerm(lambda t, y, p: jnp.stack(f(t, y, p)))
    solver = diffrax.Dopri5() if method == "RK45" else diffrax.Kvaerno5()
    options = {
        "saveat": diffrax.SaveAt(ts=times),
        "stepsize_controller": diffrax.PIDController(rtol, atol),
    }

    def loss(p):
        run = diffrax.diffeqsolve(term, solver, 0.0, times[-1], None, jnp.array(y0), p, **options)
        return jnp.sum(run.ys**2)

    gradient = jax.jit(jax.grad(loss))
    return lambda p: gradient(p).block_until_ready()


def best_ms(f, x):
    return 1000 * min(timeit.repeat(lambda: f(x), number=1, repeat=30))


def main():
    print("| Problem | rtol | SciPy's solve (ms) | Our gradient (ms) | diffrax's (ms) ", end="")
    print("| Our error | First call (s) |\n|---|---|---|---|---|---|---|")
    for case in CASES:
        (f, *_, p), method, rtol, _ = case
        gradient, start = ad.compile(ad.grad(by_scipy(*case))), time.perf_counter()
        found, first = gradient(p), time.perf_counter() - start
        exact = by_scipy(case[0], "LSODA", 1e-12, 1e-16)
        slopes = np.array([exact(p + 1e-4 * d) - exact(p - 1e-4 * d) for d in np.diag(p)]) / 2e-4
        error = np.max(np.abs(found * p - slopes)) / np.max(np.abs(slopes))
        has_peer = importlib.util.find_spec("diffrax")
        peer = f"{best_ms(by_diffrax(*case), p):.2f}" if has_peer else "not installed"
        print(
            f"| {f.__name__}, {method} | {rtol:.0e} | {best_ms(by_scipy(*case), p):.1f} "
            f"| {best_ms(gradient, p):.2f} | {peer} | {error:.0e} | {first:.1f} |"
        )


if __name__ == "__main__":
    main()
