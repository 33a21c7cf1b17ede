"""`compile`, `code_hlo` and `analyze`."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

import autodiff as ad
from tests.support.references import assert_same, wave

X = wave(4)


def test_it_traces_once_for_each_signature(compiles):
    traces = []

    @ad.compile
    def f(x, scale, *, count=1):
        traces.append(count)
        return x * scale * count

    for x, scale, count in [
        (X, 2.0, 1),
        (2 * X, 3.0, 1),
        (X[:2], 2.0, 1),
        (X, 2.0, 2),
        (X, 2.0, True),
    ]:
        assert_same(f(x, scale, count=count), x * scale * count)
    assert traces == [1, 1, 2, True]
    ad.clear_cache()
    f(X, 2.0, count=1)
    assert (len(traces), compiles()) == (5, 1)


def test_equal_programs_share_an_executable(compiles):
    for _ in range(3):
        ad.compile(lambda x: x + 1)(X)
    assert compiles() == 1


@pytest.mark.parametrize("size", [4, 5000])
def test_captured_values_are_read_once(size):
    data = wave(size)
    f = ad.compile(lambda x: x * data)
    first = f(2.0)
    data[:] = 0
    assert_same((first, f(2.0)), (2 * wave(size),) * 2)


def test_results_are_fresh_and_writable():
    f = ad.compile(lambda x: (x, np.arange(2.0), "tag", None))
    same, constant, *static = f(X)
    same[0] = constant[0] = 99
    assert_same(f(X), (X, np.arange(2.0), *static))


@pytest.mark.parametrize("place", [np.copy, ad.to_device])
def test_writes_to_arguments_reach_the_caller(place):
    @ad.compile
    def step(state, rate):
        state["u"][1:] += rate * state["u"][:-1]
        state["v"] *= 2

    whole, v = place(wave(3, 4)), place(X)
    step({"u": whole[:, 1], "v": v}, 0.5)
    expected = wave(3, 4)
    expected[1:, 1] += 0.5 * expected[:-1, 1]
    assert_same(ad.to_host((whole, v)), (expected, 2 * X))


@pytest.mark.parametrize("place", [np.copy, ad.to_device])
def test_a_write_to_overlapping_arguments_is_refused(place):
    @ad.compile
    def add_twice(a, b):
        a += b
        a += b

    x = place(X)
    add_twice(x[::2], x[1::2])
    before = np.array(x)
    with pytest.raises(ad.TracingError, match="shares memory"):
        add_twice(x[1:], x[:-1])
    np.testing.assert_array_equal(x, before)


def test_a_failed_run_writes_nothing():
    @ad.compile
    def f(x, i):
        x += 1
        return x[i]

    x = X.copy()
    with pytest.raises(IndexError):
        f(x, np.int64(4))
    assert_same(x, X)


@pytest.mark.parametrize("x", [np.broadcast_to(1.0, 3), jnp.ones(3)])
def test_a_write_to_a_read_only_argument_is_refused(x):
    with pytest.raises(ValueError, match="read-only"):
        ad.compile(lambda x: x.fill(0))(x)


def test_a_change_that_the_caller_would_miss_is_refused():
    @dataclasses.dataclass
    class State:
        time: float

    def advance(state):
        state.time += 1

    with pytest.raises(ad.TracingError, match="Return the new value"):
        ad.compile(advance)(State(0.0))
    captured = ad.to_device(X)
    with pytest.raises(ad.TracingError, match="DeviceArray that it captured"):
        ad.compile(lambda x: captured.fill(x))(1.0)


def test_an_unhashable_argument_is_refused():
    with pytest.raises(TypeError, match="frozenset"):
        ad.compile(lambda x, options: x)(X, {"a"})


def test_it_nests_with_gradient_either_way():
    loss = ad.compile(lambda x: np.sum(np.sin(x)))
    assert_same((ad.grad(loss)(X), ad.compile(ad.grad(loss))(X)), (np.cos(X),) * 2)


def test_code_hlo_shows_the_program_as_traced_or_optimised():
    def f(x):
        np.exp(x)
        return np.sin(x) + np.sin(x) * 1.0

    def counts(text):
        return [text.count(f"stablehlo.{name} ") for name in ("exponential", "sine", "multiply")]

    assert counts(ad.code_hlo(f, X, optimize=False)) == [1, 2, 1]
    assert counts(ad.code_hlo(f, X)) == [0, 1, 0]
    with pytest.raises(ValueError, match="'cuda'"):
        ad.code_hlo(f, X, platform="abacus")


def test_only_factorisations_depend_on_the_platform():
    def texts(f):
        return [ad.code_hlo(ad.grad(f), wave(3, 3), platform=p) for p in ("cpu", "cuda")]

    cpu, cuda = texts(lambda m: np.tanh(m @ m).max())
    assert cpu == cuda and "custom_call" not in cpu
    cpu, cuda = texts(lambda m: np.linalg.cholesky(m).sum())
    assert "lapack_dpotrf" in cpu and "cusolver_potrf" in cuda


def test_no_adjoint_is_emitted_for_a_constant():
    def products(mark):
        f = lambda a, b: ad.gradient(lambda a, b: np.sum(a @ b), a, mark(b))  # noqa: E731
        return ad.code_hlo(f, wave(2, 3), wave(3, 4), optimize=False).count("dot_general")

    assert (products(ad.Const), products(lambda b: b)) == (2, 3)


def test_analyze_reports_on_the_executable():
    report = ad.analyze(lambda m: np.tanh(m @ m) @ m, wave(40, 40))
    assert "tanh" in report.xla_text and "test_compile.py" in report.xla_text
    assert report.temp_bytes >= 40 * 40 * 8
    assert report.flops > 0


GLOBAL = np.zeros(4)


class Holder:
    field = GLOBAL[1:]


def reads_it_whole(u):
    u += 1
    return np.sum(GLOBAL * u[0])


def reads_it_on_the_host(u):
    u += 1
    return u[0] * Holder.field.sum()


@pytest.mark.parametrize("f", [reads_it_whole, reads_it_on_the_host])
def test_a_written_argument_that_is_also_captured_is_refused(f):
    compiled = ad.compile(f)
    assert compiled(np.zeros(4)) == 0
    for call in (compiled, ad.compile(f)):
        with pytest.raises(ad.TracingError, match=r"test_compile.py:\d+: .*another name"):
            call(GLOBAL)
    assert not GLOBAL.any()


def test_the_enzyme_api_refuses_it_too():
    with pytest.raises(ad.TracingError, match="another name"):
        ad.autodiff(ad.Reverse, reads_it_whole, ad.Duplicated(GLOBAL, np.zeros(4)))


def test_the_shape_of_a_captured_argument_may_be_read():
    field = np.zeros(3)

    @ad.compile
    def step(u):
        u += len(field) + np.ones_like(field)

    step(field), step(field)
    assert field.tolist() == [8] * 3
