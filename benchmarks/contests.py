"""For each row of the table: the same computation in our hands and in each installed peer's."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from workloads import WORKLOADS, Function, Workload, mlp, mlp_inputs, normal, weights

import autodiff as ad

Call = tuple[Any, ...]
"""A function, and then its inputs."""
Pair = tuple[Call, Call]
"""Ours and JAX's."""


class Entry(NamedTuple):
    run: Callable[[], Any]
    temp_bytes: Callable[[], int] | None = None


def ours(f: Function, *inputs: Any) -> Entry:
    compiled, args = ad.compile(f), ad.to_device(inputs)
    return Entry(
        lambda: ad.block_until_ready(compiled(*args)), lambda: ad.analyze(f, *args).temp_bytes
    )


def jitted(f: Function, *inputs: Any) -> Entry:
    compiled, args = jax.jit(f), jax.device_put(inputs)
    return Entry(
        lambda: jax.block_until_ready(compiled(*args)),
        lambda: compiled.lower(*args).compile().memory_analysis().temp_size_in_bytes,
    )


def in_pytorch(work: Workload, inputs: tuple[np.ndarray, ...]) -> Entry:
    import torch

    torch.backends.cuda.matmul.allow_tf32 = True  # as XLA does by default
    device = "cuda" if ad.devices()[0].platform == "gpu" else "cpu"
    args = [
        torch.tensor(x, device=device, requires_grad=i < work.variables)
        for i, x in enumerate(inputs)
    ]

    def run() -> Any:
        gradients = torch.autograd.grad(work.eager(torch, *args), args[: work.variables])
        if device == "cuda":
            torch.cuda.synchronize()
        return gradients

    return Entry(run)


def in_autograd(work: Workload, inputs: tuple[np.ndarray, ...]) -> Entry:
    import autograd

    gradients = autograd.grad(partial(work.eager, autograd.numpy), tuple(range(work.variables)))
    return Entry(lambda: gradients(*inputs))


def in_enzyme(work: Workload, inputs: tuple[np.ndarray, ...]) -> Entry:
    from enzyme_ad.jax import JaXPipeline, enzyme_jax_ir, full_optimization_pass_pipeline

    optimised = enzyme_jax_ir(pipeline_options=JaXPipeline(full_optimization_pass_pipeline()))
    return jitted(
        jax.grad(optimised(lambda *xs: work.jax(*xs)), tuple(range(work.variables))), *inputs
    )


def gradients(work: Workload, large: bool) -> Pair:
    inputs, variables = work.inputs(large), tuple(range(work.variables))
    return (ad.grad(work.numpy, variables), *inputs), (jax.grad(work.jax, variables), *inputs)


def other_peers(work: Workload, inputs: tuple[np.ndarray, ...], large: bool) -> dict[str, Entry]:
    peers, entries = [], {}
    if work.eager:
        peers.append(("PyTorch", "torch", in_pytorch))
    if work.eager and not large:  # it has no GPU, and would take minutes
        peers.append(("autograd", "autograd", in_autograd))
    for name, package, enter in [*peers, ("Enzyme-JAX", "enzyme_ad", in_enzyme)]:
        try:
            entries[name] = enter(work, inputs)
        except ImportError as error:
            if find_spec(package):
                print(f"{name} is installed but does not load: {error}")
    return entries


def layers(xp: Any, ws: Any, x: Any) -> Any:
    return xp.tanh(xp.tanh(x @ ws[0]) @ ws[1])


def squares(xp: Any, ws: Any, x: Any) -> Any:
    return xp.sum(layers(xp, ws, x) ** 2)


def jacobian(large: bool) -> Pair:
    n = 8192 if large else 1000
    inputs = weights((n, n), (n, n)), normal(n, dtype="f4")
    return (
        (lambda ws, x: ad.jacobian(partial(layers, np, ws), x), *inputs),
        (jax.jacfwd(partial(layers, jnp), 1), *inputs),
    )


def hvp(large: bool) -> Pair:
    batch, n = (16384, 2048) if large else (256, 256)
    inputs = *(weights((784, 2 * n), (2 * n, n)) for _ in "wv"), normal(batch, 784, dtype="f4")
    return (
        (lambda ws, vs, x: ad.hvp(lambda ws: squares(np, ws, x), ws, vs), *inputs),
        (
            lambda ws, vs, x: jax.jvp(jax.grad(lambda ws: squares(jnp, ws, x)), (ws,), (vs,))[1],
            *inputs,
        ),
    )


def per_example(large: bool) -> Pair:
    n = 512 if large else 128
    inputs = weights((2 * n, n), (n, n // 2)), normal(n, 2 * n, dtype="f4")
    return (
        (ad.vmap(ad.grad(partial(squares, np)), (None, 0)), *inputs),
        (jax.vmap(jax.grad(partial(squares, jnp)), (None, 0)), *inputs),
    )


def train_step(large: bool) -> Pair:
    """From a state in mid-run, as Adam's first step is only the sign of the gradient."""
    *params, x, targets = mlp_inputs(large)
    adam, moments = optax.adam(1e-3), [np.full_like(p, 0.01) for p in params]
    state = ad.TrainState(
        params, ad.optim.Adam(1e-3), {"count": np.int64(9), "mu": moments, "nu": moments}
    )

    def our_step(state: ad.TrainState, *batch: Any) -> Any:
        state, loss = ad.train_step(lambda ps, *batch: mlp(np, *ps, *batch), state, *batch)
        return state.params, state.opt_state["mu"], state.opt_state["nu"], loss

    def their_step(params: Any, state: Any, *batch: Any) -> Any:
        loss, gradients = jax.value_and_grad(lambda ps: mlp(jnp, *ps, *batch))(params)
        updates, (state, _) = adam.update(gradients, state, params)
        return optax.apply_updates(params, updates), state.mu, state.nu, loss

    theirs = optax.ScaleByAdamState(np.int32(9), moments, moments), optax.EmptyState()
    return (
        (our_step, state, x, targets),
        (their_step, params, theirs, x, targets),
    )


def tiny_call(_: bool) -> Pair:
    inputs = normal(4, dtype="f4"), normal(4, dtype="f4")
    return (
        (lambda a, b: a * b + a, *inputs),
        (lambda a, b: a * b + a, *inputs),
    )


def bare_gradient() -> dict[str, Entry]:
    def fresh(xp: Any) -> Function:
        return lambda x: xp.sum(xp.tanh(xp.sin(x) * x + xp.exp(-x)) / (1 + x**2))

    x = normal(8)
    entries = {
        "ours": Entry(lambda: ad.gradient(fresh(np), x)),
        "JAX": Entry(lambda: jax.grad(fresh(jnp))(x).block_until_ready()),
    }
    if find_spec("autograd"):
        import autograd

        entries["autograd"] = Entry(lambda: autograd.grad(fresh(autograd.numpy))(x))
    return entries


PAIRS: dict[str, Callable[[bool], Pair]] = {
    **{name: partial(gradients, work) for name, work in WORKLOADS.items()},
    **{f.__name__: f for f in (jacobian, hvp, per_example, train_step, tiny_call)},
}
CONTESTS = (*PAIRS, bare_gradient.__name__)


def entries_for(name: str, large: bool) -> dict[str, Entry]:
    if name not in PAIRS:
        return bare_gradient()
    mine, theirs = PAIRS[name](large)
    others = other_peers(WORKLOADS[name], mine[1:], large) if name in WORKLOADS else {}
    return {"ours": ours(*mine), "JAX": jitted(*theirs), **others}


def settings_for(large: bool) -> AbstractContextManager[Any]:
    """JAX stores all that its reverse sweep needs, so at the large sizes we may too."""
    return ad.with_config(tape_budget_bytes=32 * 2**30) if large else nullcontext()
