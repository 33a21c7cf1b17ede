"""Bitcasts, narrow and quantised types, counters that wrap, and ops with effects."""

import itertools

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import autodiff as ad
from lowering.writing.writer import tensor_type
from tests.support.modules import function, lowered, plain_xla
from tests.support.references import assert_same, wave
from tracer.ir import Tensor, evaluate_op
from tracer.ops import reduce_precision


def bitcast(x, shape, dtype):
    result = tensor_type(Tensor(shape, np.dtype(dtype)))
    body = f"%r = stablehlo.bitcast_convert %a : ($a) -> {result}"
    return ad.hlo_call(function(body, [x], result), x)[0]


def test_bitcasts_of_complex_numbers():
    wide = np.array([1.5 + 2.25j, -3.1 + 0.7j])
    narrow = wide.view(np.complex64).reshape(2, 2)
    assert bitcast(wide, (2, 2), np.complex64).tobytes() == narrow.tobytes()
    assert_same(bitcast(narrow, (2,), np.complex128), wide)


@pytest.mark.parametrize("x", [np.array(-1.7), np.array([5, 200], np.uint8)])
def test_bitcasts_of_booleans(x):
    bits = np.unpackbits(x.reshape(-1).view(np.uint8), bitorder="little").reshape(*x.shape, -1) > 0
    assert_same(bitcast(x, bits.shape, bool), bits)
    np.testing.assert_array_equal(bitcast(bits, x.shape, x.dtype), x)


def test_a_float_that_goes_through_booleans_has_no_derivative():
    body = """%0 = stablehlo.bitcast_convert %a : ($a) -> tensor<64xi1>
    %r = stablehlo.bitcast_convert %0 : (tensor<64xi1>) -> $a"""
    with pytest.raises(ad.DifferentiationError, match="bits of another"):
        ad.differentiate_hlo(function(body, [np.array(1.0)], "$a"))


def test_no_mantissa():
    x = np.array([np.inf, -np.inf, 1.5, 3.0, -0.75, 6e4, np.nan])
    module = function("%r = stablehlo.reduce_precision %a, format = e5m0 : $a", [x], "$a")
    expected = [*plain_xla(module)(x)[0][:-1], np.inf]
    assert ad.hlo_call(module, x)[0].tolist() == expected
    bits = {"exponent_bits": 5, "mantissa_bits": 0}
    (folded,) = evaluate_op(reduce_precision, [x], bits, [Tensor(x.shape, x.dtype)])
    assert folded.tolist()[:-1] == expected[:-1]


@pytest.mark.parametrize("name", ["int4", "uint4", "int2", "float4_e2m1fn", "float8_e4m3fnuz"])
def test_narrow_weights(name):
    # Over 100 elements are printed in hexadecimal.
    large, small = ((np.arange(n) % 7 - 3).astype(getattr(ml_dtypes, name)) for n in (120, 3))

    def f(x, weights):
        rows = jnp.asarray(large).reshape(3, 40).T[:2].astype(float) + jnp.asarray(small).astype(
            float
        )
        return rows @ x * (weights[::-1].astype(float) @ x)

    module = lowered(f, x := wave(3), small)
    rows, weights = (
        large.astype(float).reshape(3, 40).T[:2] + small.astype(float),
        small[::-1].astype(float),
    )
    got = ad.grad(lambda x: ad.hlo_call(module, x, small)[0].sum())(x)
    assert_same(got, rows.sum(0) * (weights @ x) + weights * (rows @ x).sum())


def test_packed_and_rounded_four_bit_integers():
    def f(packed, x, n):
        pairs = jax.lax.bitcast_convert_type(packed, jnp.int4)
        again = jax.lax.bitcast_convert_type(pairs[:, ::-1], jnp.uint8)
        return again, *(y.astype(jnp.int4).astype(int) for y in (pairs, x, n))

    args = np.array([0x7F, 0x81, 0x2C], np.uint8), np.array([-3.7, 6.9]), np.array([9, -20, 7])
    assert [y.tolist() for y in ad.hlo_call(lowered(f, *args), *args)] == [
        [0xF7, 0x18, 0xC2],
        [[-1, 7], [1, -8], [-4, 2]],
        [-3, 6],
        [-7, -4, 7],
    ]


def test_arithmetic_in_a_narrow_type_is_refused_by_name():
    x = np.ones(2, ml_dtypes.int4)
    with pytest.raises(ad.ModuleError, match=r"`stablehlo\.add` computes in `i4`"):
        ad.hlo_call(lowered(lambda x: x + x, x), x)


def test_quantised_weights():
    by_column = "tensor<2x2x!quant.uniform<i4:f32:1, {0.5, 0.25}>>"
    whole = "tensor<2x2x!quant.uniform<i8:f32, 0.5:1>>"
    module = f"""func.func @main(%x: tensor<2x2xf32>, %v: {whole}) -> tensor<2x2xf32> {{
      %w = stablehlo.constant() {{value = dense<[[1, -2], [3, 4]]> : tensor<2x2xi4>}}
        : () -> {by_column}
      %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
        : (tensor<2x2xf32>, {by_column}) -> tensor<2x2xf32>
      %t = stablehlo.transpose %v, dims = [1, 0] : ({whole}) -> {whole}
      %d = stablehlo.uniform_dequantize %t : ({whole}) -> tensor<2x2xf32>
      %r = stablehlo.multiply %y, %d : tensor<2x2xf32>
      return %r : tensor<2x2xf32>
    }}"""
    x, v = wave(2, 2).astype(np.float32), np.array([[3, 5], [-7, 1]], np.int8)
    w, d = np.array([[0.5, -0.5], [1.5, 1]]), (v.T - 1) / 2
    value, gradient = ad.value_and_grad(lambda x: ad.hlo_call(module, x, v)[0].sum())(x)
    np.testing.assert_allclose([value, *gradient.flat], [np.sum(x @ w * d), *(d @ w.T).flat], 1e-6)


def test_two_modules_in_one_file():
    with pytest.raises(ad.ModuleError, match="holds 2 modules"):
        ad.hlo_call("module { func.func @main() { return } }\n" * 2)


@pytest.mark.parametrize(
    ("dtype", "start", "step", "limit", "test"),
    [
        (np.uint8, 0, 7, 254, "lt"),
        (np.int8, 100, -3, -127, "gt"),
        (np.int8, 120, 2, 126, "lt"),
        (np.int64, 2**62, 1, 2**62 + 5, "lt"),
        (np.int64, -(2**62) - 9, -1, -(2**62) - 12, "gt"),
        (np.int64, 2**63 - 5, 1, -(2**63) + 1, "lt"),
    ],
)
def test_a_counter_near_the_end_of_its_type(dtype, start, step, limit, test):
    def f(x, start, limit):
        def body(state):
            return state[0] + jnp.array(step).astype(dtype), state[1] + x

        return jax.lax.while_loop(lambda s: getattr(jax.lax, test)(s[0], limit), body, (start, 0.0))

    args = 1.0, dtype(start), dtype(limit)
    module = lowered(f, *args)
    assert ad.hlo_call(module, *args) == (expected := plain_xla(module)(*args))
    assert ad.grad(lambda x: ad.hlo_call(module, x, *args[1:])[1])(1.0) == expected[1]


def noisy(x):
    return x * jax.lax.rng_uniform(0.0, 1.0, x.shape)


def test_each_use_of_rng_draws_anew():
    module = lowered(noisy, x := np.ones(4))

    def draws(x):
        rows = [ad.hlo_call(module, x)[0] for _ in range(2)]
        for _ in range(20):
            rows.append(ad.hlo_call(module, x)[0])
        return np.array(rows)

    for a, b in itertools.combinations(ad.compile(draws)(x), 2):
        assert not np.any(a == b)
    value, gradient = ad.value_and_grad(lambda x: ad.hlo_call(module, x)[0].sum())(x)
    assert value == pytest.approx(gradient.sum())


@pytest.mark.parametrize(
    "call",
    [
        lambda f, x: ad.pullback(f, x),
        lambda f, x: ad.gradient(ad.checkpoint(f), x),
        lambda f, x: ad.gradient(lambda x: ad.fori_loop(0, 30, lambda _, s: s * f(x), 1.0), x),
        lambda f, x: ad.gradient(lambda x: x[0] * len("abcde"[: int(f(x))]), x),
    ],
)
def test_a_draw_is_never_made_twice(call):
    module = lowered(noisy, x := np.ones(4))
    with pytest.raises(ad.TracingError, match=r"run `stablehlo\.rng` again"):
        call(lambda x: ad.hlo_call(module, x)[0].sum(), x)


def test_draws_of_a_type_that_xla_lacks():
    low, high = np.int8(-3), np.int8(4)
    module = lowered(lambda a, b: jax.lax.rng_uniform(a, b, (200,)), low, high)
    assert set(ad.hlo_call(module, low, high)[0].tolist()) == set(range(-3, 4))


@pytest.mark.breadth
def test_a_custom_call_on_which_xla_aborts():
    x = wave(4).astype(np.float32)
    module = function("%r = stablehlo.custom_call @TopK(%a) : ($a) -> $a", [x], "$a")
    with pytest.raises(ad.ModuleError, match=r"XLA crashes on .*TopK"):
        ad.hlo_call(module, x)
