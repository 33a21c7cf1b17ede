"""The optimisations that save work: each fires, and keeps the value and two derivatives."""

import re

import numpy as np
import pytest

import autodiff as ad
from lowering.passes.optimiser import optimise
from lowering.platforms import cpu_products, prepare
from lowering.runtime.inspection import traced_region
from tests.support.kernels import without_kernels
from tests.support.references import assert_same, check, wave
from tests.support.work import assert_value_and_slope
from tracer import ops
from tracer.ir import Builder, Tensor, evaluate

A, B, V = wave(24, 24) / 3, wave(24, 24, phase=1) / 3, wave(24)
XS, W = wave(6, 2, 8), wave(8, 8, phase=1) / 2
as_written = ad.with_config(reassociate=False)


def assert_unchanged(f, *args):
    """The optimised program against NumPy, and against the tape, on which no pass runs."""

    def loss(*xs):
        return np.sum(np.sin(f(*xs)))

    def curvature(*xs):
        return sum(np.sum(g**2) for g in ad.gradient(loss, *xs))

    assert_same(ad.compile(f)(*map(np.copy, args)), f(*map(np.copy, args)))
    got = [ad.gradient(g, *args) for g in (loss, curvature)]
    with ad.with_config(overlay_zygote_calls=False, reassociate=False):
        assert_same(got, [ad.gradient(g, *args) for g in (loss, curvature)], 1e-9)


def largest_product(f, *args):
    types = re.findall(r"dot_general.*-> tensor<([\dx]*)f", ad.code_hlo(f, *args))
    return max((np.prod([int(n) for n in type.split("x") if n]) for type in types), default=0)


@pytest.mark.parametrize(
    "f",
    [
        lambda a, b, v: a @ b @ a.T @ v,
        lambda a, b, v: v @ (a @ b).T,
        lambda a, b, v: np.trace(a @ b) + v,
        lambda a, b, v: np.diag(a.T @ b) * v,
        lambda a, b, v: (a @ b).sum(0) * v,
        lambda a, b, v: np.broadcast_to(v, (24, 24)) @ a + b,
    ],
)
def test_no_matrix_is_multiplied_by_a_matrix(f):
    assert largest_product(f, A, B, V) <= 24 < as_written(largest_product)(f, A, B, V)
    assert_unchanged(f, A, B, V)


def test_a_product_of_repeated_small_integers_wraps():
    def f(a, b):
        return np.broadcast_to(a, 300) @ np.broadcast_to(b, 300)

    assert_same(ad.compile(f)(np.int8(1), np.int8(3)), f(np.int8(1), np.int8(3)))


def test_a_product_under_other_options_is_left_alone():
    def f(a, b, v):
        with ad.with_config(dot_general_precision="HIGHEST"):
            exact = a @ b
        return exact @ v

    assert largest_product(f, A, B, V) == A.size


@pytest.mark.parametrize(
    ("f", "gone"),
    [
        (lambda a, b: (a.T @ b.T).T, "transpose"),
        (lambda a, b: np.exp(a.T * b.T + b[0]).max(0), "transpose"),
        (lambda a, b: np.pad(np.pad(a, 1), 2)[3:-3, 4:-3] * b[:, 1:], "pad"),
        (lambda a, b: a[np.arange(24)] * b, "gather"),
    ],
)
def test_copies_are_folded_away(f, gone):
    assert f"stablehlo.{gone}" not in ad.code_hlo(f, A, B)
    assert_unchanged(f, A, B)


def softmax(z):
    odds = np.exp(z - z.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def log_sum_exp(z, axis=1):
    peak = z.max(1, keepdims=True)
    return peak + np.log(np.exp(z - peak).sum(axis, keepdims=True))


def attention(z):
    odds = np.exp(z - z.max(1)[:, None])
    return odds @ B / odds.sum(1)[:, None]


@pytest.mark.parametrize(
    ("f", "cancels"),
    [
        (softmax, True),
        (log_sum_exp, True),
        (attention, True),
        (lambda z: np.exp(z - z.max(-1, keepdims=True)), False),
        (lambda z: log_sum_exp(z, axis=0), False),
        (lambda z: softmax(z) + z.max(-1, keepdims=True), False),
        (lambda z: np.log(np.exp(z - z.max(1)).sum(1)) + z.max(1), False),
    ],
)
def test_a_stabilising_maximum_has_no_adjoint(f, cancels):
    slope = ad.grad(lambda z: np.sum(np.sin(f(z))))
    assert (len(ad.code_hlo(slope, A)) < len(as_written(ad.code_hlo)(slope, A)) - 500) == cancels
    assert_unchanged(f, A)


def test_pooling_comes_before_tanh_and_ties_still_share():
    def f(x):
        return ad.nn.max_pool(np.tanh(x), 2)

    x = np.round(wave(1, 4, 4, 2))
    assert "tanh %1 : tensor<1x2x2x2xf64>" in re.sub(r"%\d+", "%1", ad.code_hlo(f, x))
    assert "select_and_scatter" not in ad.code_hlo(ad.grad(lambda x: f(x).sum()), x)
    assert_unchanged(f, x)


def test_the_adjoint_of_a_stencil_pads_once():
    def f(u):
        return u[2:, 1:-1] + u[:-2, 1:-1] - u[1:-1, 2:] + 0.5 * u[1:-1, :-2] - 4 * u[1:-1, 1:-1]

    assert ad.code_hlo(ad.grad(lambda u: np.sum(f(u) ** 2)), A).count("stablehlo.pad") == 1
    assert_unchanged(f, A)


def summed(w, xs):
    total = 0.0
    for i in range(len(xs)):
        total += np.sum(np.tanh(xs[i] @ w))
        total -= xs[i, 0, i] * i
    return total


def filled(w, xs):
    rows, bins = np.zeros((7, 8)), np.ones(3)
    for i in range(len(xs) - 1, -1, -1):
        rows[i + 1] = w @ xs[i, 1]
        bins[i // 2] += xs[i, 0, i : i + 2].sum()
    return rows * bins.prod()


def nested(w, xs):
    out = np.empty((6, 8))
    for i in range(6):
        total = np.zeros(8)
        for j in range(8):
            total += w[j] * xs[i, 0, j]
        out[i] = np.exp(total)
    return out


@pytest.mark.parametrize("f", [summed, filled, nested])
def test_independent_iterations_become_a_batch(f):
    assert "while" not in ad.code_hlo(ad.trace(f), W, XS)
    assert "while" in as_written(ad.code_hlo)(ad.trace(f), W, XS)
    assert "while" in ad.with_config(tape_budget_bytes=100)(ad.code_hlo)(ad.trace(f), W, XS)
    assert_unchanged(ad.trace(f), W, XS)


def test_a_batched_loop_still_checks_its_indices():
    @ad.trace
    def f(x, places):
        total = 0.0
        for i in range(len(places)):
            total += x[places[i]]
        return total

    check(f, V, np.array([3, -1, 3]))
    with pytest.raises(IndexError, match="index 30 "):
        ad.compile(f)(V, np.array([3, 30, 40]))


@ad.trace
def recurrent(w, xs):
    hidden = np.zeros((2, 8))
    for t in range(len(xs)):
        hidden = np.tanh(xs[t] @ w.T + hidden @ np.exp(w @ w / 9))
    return hidden


def test_a_loop_keeps_only_the_products_that_need_its_state():
    text = ad.code_hlo(ad.grad(lambda w, xs: recurrent(w, xs).sum(), (0, 1)), W, XS)
    bodies = re.findall(r"\} do \{(.*?)stablehlo.return", text, re.S)
    assert [body.count("dot_general") for body in bodies] == [1, 1]
    assert_unchanged(recurrent, W, XS)


@pytest.mark.parametrize(
    ("form", "op", "shapes", "attrs"),
    [
        (
            cpu_products.in_chunks,
            ops.dot_general,
            [(1024, 8), (1024, 9)],
            {"dot_dimension_numbers": ops.DotDimensions((0,), (0,))},
        ),
        (
            cpu_products.as_a_product,
            ops.convolution,
            [(2, 12, 7, 3), (6, 6, 3, 4)],
            {"geometry": ops.Geometry((1, 2), ((1, 0), (2, 1)), (1, 1), (2, 1))},
        ),
    ],
)
def test_the_forms_for_a_cpu(form, op, shapes, attrs):
    arrays = [wave(*shape) for shape in shapes]
    region = Builder().build(
        [Tensor(x.shape, x.dtype) for x in arrays], lambda *xs: [form(*xs, **attrs)]
    )
    assert_same(evaluate(region, arrays), [op.evaluate(*arrays, **attrs)])


def test_a_transposed_weight_is_copied_once_and_only_on_a_cpu():
    @ad.trace
    def f(h, w):
        for _ in range(3):
            h = np.tanh(h @ w.T)
        return h

    args = wave(2, 150), wave(150, 150) / 9
    assert_same(ad.compile(f)(*args), f(*args))
    region = optimise(traced_region(f, args))
    with without_kernels():
        copies = {name: "barrier" in prepare(region, name).text for name in ("cpu", "cuda")}
    assert copies == {"cpu": True, "cuda": False}


def test_the_shortcut_of_a_compiled_call_sees_every_change():
    f = ad.compile(lambda tree: {key: x[0] * 2 for key, x in tree.items()})
    a, b = ad.to_device((V, A))
    for tree in ({"a": a}, {"a": a}, {"b": a}, {"b": b}, {"b": b}, {"b": b[1:]}, {"b": [b]}):
        expected = {key: x[0] * 2 for key, x in ad.to_host(tree).items()}
        got = ad.to_host(f(tree))
        assert got.keys() == expected.keys()
        assert_same(got, expected)


@ad.trace
def oscillators(x):
    for _ in range(50):
        half = x + 0.05 * np.sin(np.roll(x, 1) - x)
        x = x + 0.1 * np.sin(np.roll(half, 1) - half)
    return np.sum(x**2)


def test_a_slow_function_is_taped_if_the_budget_allows_and_else_runs_again():
    x = wave(300)
    tight = ad.with_config(tape_budget_bytes=50 * x.nbytes)
    texts = [under(ad.code_hlo)(ad.grad(oscillators), x) for under in (lambda f: f, tight)]
    assert [text.count("stablehlo.sine") for text in texts] == [2, 3]
    assert_same(ad.grad(oscillators)(x), tight(ad.grad(oscillators))(x))
    assert_unchanged(oscillators, x)


@pytest.mark.parametrize(
    ("f", "is_stored"),
    [
        (lambda x: np.exp(np.sin(x)) * np.sin(x), False),
        (lambda x: (np.sin(x) + 1)[1:] * (np.sin(x) + 1)[:-1], True),
        (lambda x: (np.cos(x).sum(), np.cos(x) * x), True),
    ],
)
def test_a_sine_is_stored_on_a_cpu_only_if_several_kernels_read_it(f, is_stored):
    region = optimise(traced_region(f, (A.ravel(),)))
    found = ["barrier" in prepare(region, name).text for name in ("cpu", "cuda")]
    assert found == [is_stored, False]
    assert_same(ad.compile(f)(A.ravel()), f(A.ravel()))


@pytest.mark.parametrize(
    ("f", "moves"),
    [
        (lambda z, v: softmax(z) @ v, True),
        (lambda z, v: v.T @ softmax(z).T, True),
        (lambda z, v: softmax(z).T @ v, False),
        (lambda z, v: np.exp(z) / np.exp(z).sum(1, keepdims=True) @ v, False),
    ],
)
def test_a_softmax_is_normalised_after_its_product(f, moves):
    args = wave(64, 64), wave(64, 3)
    nodes = optimise(traced_region(f, args)).nodes
    (size,) = (node.results[0].size for node in nodes if node.op is ops.divide)
    assert size == (64 * 3 if moves else 64 * 64)
    assert_value_and_slope(f, *args)
