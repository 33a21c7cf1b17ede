"""Collectives and shardings against JAX's derivatives. `test_processes.py` gives it the devices."""

import io

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import autodiff as ad
from tests.support.modules import lowered, plain_xla
from tests.support.references import assert_same, wave
from tests.support.sharded_programs import (
    EXPLICIT,
    GRID,
    LINE,
    PROGRAMS,
    RING,
    RULED,
    explicit,
    reference,
)

jax.config.update("jax_enable_x64", True)
X, W = wave(8, 4), wave(4, 4, phase=1)
TANGENTS = wave(8, 4, phase=2), wave(4, 4, phase=3)
PLAIN = [name for name in PROGRAMS if name not in RULED]
# The rules of the others are true at most for the seeds that a first derivative gives them.
TWICE = [name for name in PROGRAMS if not name.startswith(("rules_for", "conjugate"))]


def cases(names, *usual):
    return [pytest.param(x, marks=() if x in usual else pytest.mark.exhaustive) for x in names]


def scalar(f):
    def loss(*xs):
        ys = jax.tree.leaves(f(*xs))
        return sum((y * wave(*y.shape, phase=i)).sum() for i, y in enumerate(ys))

    return loss


def by_jax(f, *args):
    return jax.tree.map(lambda y: np.array(y)[()], jax.jit(f)(*args))


def assert_like_jax(ours, f, *placed):
    expected = by_jax(jax.value_and_grad(scalar(f), (0, 1)), X, W)
    got = ad.value_and_grad(scalar(ours), (0, 1))(*(placed or (X, W)))
    assert_same(ad.to_host(got), expected, 1e-9)


def called(module):
    return lambda *xs: ad.hlo_call(module, *xs)


@pytest.mark.parametrize(
    "name",
    cases(
        PROGRAMS,
        "every_collective",
        "groups",
        "in_control_flow",
        "rules_for_one_device",
        "rules_for_totals",
        "tangent_rule",
    ),
)
def test_gradients_of_a_jax_function(name):
    assert_like_jax(ad.from_jax(PROGRAMS[name]), reference(name))


@pytest.mark.parametrize("name", cases(TWICE, "two_axes"))
def test_second_derivatives_of_sharded_arrays(name):
    loss, ours = scalar(reference(name)), scalar(ad.from_jax(PROGRAMS[name]))

    def slope(gradient):
        return lambda *xs: sum((g * t).sum() for g, t in zip(gradient(*xs), TANGENTS, strict=True))

    expected = by_jax(jax.grad(slope(jax.grad(loss, (0, 1))), (0, 1)), X, W)
    x = ad.to_device(X, NamedSharding(LINE, P("i")))
    got = ad.grad(slope(ad.grad(ours, (0, 1))), (0, 1))(x, W)
    assert_same(ad.to_host(got), expected, 1e-9)


@pytest.mark.exhaustive
def test_no_second_derivative_of_a_solve_whose_devices_disagree():
    (name,) = (name for name in PROGRAMS if name.startswith("conjugate"))
    loss = scalar(ad.from_jax(PROGRAMS[name]))
    with pytest.raises(ad.DifferentiationError, match="check_vma=False"):
        ad.hvp(lambda x: loss(x, W), X, X)


@pytest.mark.parametrize("name", cases(PLAIN, "unchecked"))
def test_a_module_of_tangents_runs_on_plain_xla(name):
    f = reference(name)
    expected = by_jax(
        lambda xs, ts: tuple(jax.tree.leaves(jax.jvp(f, xs, ts)[1])), (X, W), TANGENTS
    )
    module = ad.differentiate_hlo(lowered(PROGRAMS[name], X, W), mode=ad.Forward)
    assert_same(plain_xla(module)(X, W, *TANGENTS), expected, 1e-9)


def bytecode(f):
    file = io.BytesIO()
    jax.jit(f).lower(X, W).compiler_ir().operation.write_bytecode(file)
    return file.getvalue()


def for_gspmd(f):
    jax.config.update("jax_use_shardy_partitioner", False)
    try:
        return lowered(f, X, W)
    finally:
        jax.config.update("jax_use_shardy_partitioner", True)


FORMS = {
    "bytecode": bytecode,
    "artifact": lambda f: jax.extend.mlir.serialize_portable_artifact(lowered(f, X, W), "1.15.0"),
    "serialised": lambda f: jax.export.export(jax.jit(f))(X, W).serialize(),
    "gspmd": for_gspmd,
}


@pytest.mark.parametrize("name", cases(PLAIN, "nested"))
def test_every_form_of_a_module(name):
    f = PROGRAMS[name]
    expected = by_jax(jax.value_and_grad(scalar(reference(name)), (0, 1)), X, W)
    for form, make in FORMS.items():
        print(form)
        assert_same(ad.value_and_grad(scalar(called(make(f))), (0, 1))(X, W), expected, 1e-9)


@pytest.mark.parametrize("name", cases(sorted(set(PROGRAMS) - {"nested"}), "rules_for_totals"))
def test_the_vjp_of_an_export(name):
    assert_like_jax(called(jax.export.export(jax.jit(PROGRAMS[name]))(X, W)), PROGRAMS[name])


def test_a_loop_that_ends_when_all_devices_agree():
    def roots(x, w, loop):
        def step(y):
            return (y + (2 + x @ w / 4) / y) / 2 + 0 * lax.ppermute(y, "i", RING)

        def goes_on(y):
            return lax.pmax(abs(step(y) - y).max(), "i") > 1e-13

        return loop(goes_on, step, 2 + x)

    def mapped(loop):
        specs = {"in_specs": (P("i"), P()), "out_specs": P("i")}
        return jax.shard_map(lambda x, w: roots(x, w, loop), mesh=LINE, **specs)

    counted = mapped(lambda _, step, y: lax.fori_loop(0, 10, lambda _, y: step(y), y))
    assert_like_jax(ad.from_jax(mapped(lax.while_loop)), counted)


def exchanges(f, *args):
    text = ad.analyze(f, *args).xla_text
    kinds = "all-reduce", "all-gather", "all-to-all", "collective-permute", "reduce-scatter"
    return {kind for kind in kinds if f" {kind}(" in text or f" {kind}-start(" in text}


def test_a_sharded_batch_stays_sharded():
    f, rows = PROGRAMS["data_parallel"], NamedSharding(LINE, P("i"))
    module = jax.export.export(jax.jit(f, in_shardings=(rows, None)))(X, W)
    gradient, x = ad.grad(scalar(called(module)), (0, 1)), ad.to_device(X, rows)
    assert_like_jax(called(module), f, x, W)
    assert exchanges(gradient, x, W) == {"all-reduce"}
    assert [d.device.shard_shape(d.shape) for d in gradient(x, W)] == [(2, 4), (4, 4)]


EXCHANGES = {
    "all-reduce": lambda y: lax.psum(y, "b") * y,
    "collective-permute": lambda y: lax.ppermute(y, "a", [(0, 1), (1, 0)]) * y,
    "all-to-all": lambda y: lax.all_to_all(y, "b", 0, 1, tiled=True),
}


@pytest.mark.parametrize("kind", EXCHANGES)
def test_a_collective_and_its_transpose_are_compiled_as_such(kind):
    tiles = P("a", "b")
    f = jax.shard_map(EXCHANGES[kind], mesh=GRID, in_specs=tiles, out_specs=tiles)
    gradient = ad.grad(lambda x: np.sin(ad.from_jax(f)(x)).sum())
    x = ad.to_device(wave(8, 8), NamedSharding(GRID, tiles))
    assert exchanges(gradient, x) == {kind}
    assert gradient(x).device.shard_shape(x.shape) == (4, 4)


def test_extrema_across_devices_keep_nan():
    x = wave(8, 1024)
    x[5, 7] = np.nan

    def extrema(x):
        return x.max(0), x.min(), (x > 0.9).any(0), x.argmax(0)

    got = ad.compile(extrema)(ad.to_device(x, NamedSharding(LINE, P("i"))))
    assert_same(ad.to_host(got), extrema(x))


def test_an_explicit_mesh_and_unreduced_arrays():
    with jax.set_mesh(EXPLICIT):
        assert_like_jax(ad.from_jax(explicit), explicit)
        assert_like_jax(ad.from_jax(explicit), explicit, jax.device_put(X, P("a")), W)
        assert_like_jax(called(FORMS["artifact"](explicit)), explicit)


def test_a_jax_function_sees_the_explicit_shardings_of_its_arguments():
    """With no `in_specs`, an argument that seemed to be replicated would be summed four times."""
    f = jax.shard_map(lambda x, w: lax.psum(jnp.sin(x @ w), "a"), mesh=EXPLICIT, out_specs=P())
    ours, x = ad.from_jax(f), jax.device_put(X, NamedSharding(EXPLICIT, P("a")))
    with jax.set_mesh(EXPLICIT):
        expected = by_jax(jax.value_and_grad(scalar(f), (0, 1)), x, W)
    gradient = ad.value_and_grad(scalar(lambda x, w: ours(x, w + 0)), (0, 1))
    assert_same(ad.to_host(gradient(x, W)), expected)
    assert_same(ad.to_host(ad.compile(gradient)(x, W)), expected)
    assert_same(ad.to_host(ad.from_jax(lambda x: x[1] @ x.T)(x)), X[1] @ X.T)  # needs no types
    with pytest.raises(ad.TracingError, match=r"jax\.reshard"):
        ad.grad(lambda x: ours(x + 0, W).sum())(x)
    stated = ad.from_jax(lambda x, w: f(jax.reshard(x, NamedSharding(EXPLICIT, P("a"))), w))
    assert_same(ad.to_host(ad.grad(scalar(lambda x: stated(x + 0, W)))(x)), expected[1][0])
