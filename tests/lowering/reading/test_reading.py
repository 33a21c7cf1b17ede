"""The general forms of StableHLO's ops, against plain XLA and its finite differences."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

import autodiff as ad
from lowering.reading import load
from tests.support.modules import assert_read_right, function, lowered, plain_xla
from tests.support.references import assert_gradients, assert_same, wave, weighted
from tracer import ops

V, M, T, Z = wave(7), wave(4, 6), wave(3, 4, 5), wave(3, 4, dtype=complex)
SQUARE = wave(2, 4, 4) + np.eye(4)[::-1]
CORNERS = np.array([[0, 1], [2, 4], [-3, 2], [0, 1], [9, 9]])
WINDOWS = lax.ScatterDimensionNumbers((1, 2), (), (0, 1))
BITS = np.array([-128, -3, 0, 1, 77], np.int8)
FILL = "fill"


def scatter(kind):
    return lambda x, u: kind(x, CORNERS, u, WINDOWS, mode=FILL), M, wave(5, 2, 2, phase=1)


def weighted_mean(a, b):
    total = a[1] + b[1]
    return (a[0] * a[1] + b[0] * b[1]) / jnp.where(total == 0, 1, total), total


def pooled(x, body, start, *geometry, **options):
    return lax.reduce_window(x, start, body, *geometry, **options)


def heron(x):
    return lax.while_loop(lambda y: jnp.max(abs(y * y - x)) > 1e-13, lambda y: (y + x / y) / 2, x)


def squared(parts):
    return [abs(x) ** 2 for x in parts]


# fmt: off
FROM_JAX = {
    "gather of windows, clamped": (lambda x: lax.gather(x, CORNERS, lax.GatherDimensionNumbers((0, 2), (), (1, 0)), (2, 3), mode="clip"), M),
    "gather with batching": (lambda x, i: jnp.take_along_axis(x, i, 1), T, np.arange(30).reshape(3, 2, 5) % 4),
    "gather by unsigned": (lambda x, i: lax.dynamic_slice(x, (i,), (3,)), V, np.uint64(2**63 + 1)),
    "scatter set": scatter(lax.scatter),
    "scatter add": scatter(lax.scatter_add),
    "scatter sub": scatter(lax.scatter_sub),
    "scatter min": scatter(lax.scatter_min),
    "scatter max": scatter(lax.scatter_max),
    "scatter mul, with a zero": (lambda x, u: x.at[np.array([1, 1, 3, 9])].mul(u), V, np.array([0, 2.0, 3, 4])),
    "scatter with batching": (jax.vmap(lambda x, i, u: x.at[i].set(u)), M, np.array([0, 7, 2, 2]), wave(4)),
    "reduce from a variable": (lambda x, s: lax.reduce(x, s, lax.mul, (0, 2)), T + 1, np.float64(0.7)),
    "reduce by logaddexp": (lambda x: lax.reduce(x, -np.inf, jnp.logaddexp, (2, 0)), T),
    "reduce two at once": (lambda x, w: lax.reduce((x, w * w), (0.0, 0.0), weighted_mean, (1,)), M, M + 2),
    "reduce in order": (lambda x: lax.reduce(x, 0.0, lambda total, x: total + x * x, (0,)), V),
    "argmin": (lambda x: jnp.argmin(x, 1), np.round(T)),
    "window sum": (lambda x: pooled(x, lax.add, 0.0, (2, 3), (1, 2), ((1, 0), (-1, 2)), (2, 1), (1, 2)), M),
    "window max": (lambda x: pooled(x, lax.max, -np.inf, (2, 2), (2, 2), "SAME"), wave(5, 6)),
    "window product": (lambda x: pooled(x, lax.mul, 1.0, (3,), (1,), "SAME"), V * (V > -0.5)),
    "wide window": (lambda x: pooled(x, jnp.logaddexp, -np.inf, (1, 19), (1, 2), "VALID"), wave(2, 24)),
    "running": (lambda x: (lax.cumsum(x, 1, True), lax.cummax(x), lax.cumprod(x, 1), lax.cumlogsumexp(x, 1, True)), M),
    "select and scatter": (jax.grad(lambda x: jnp.sum(pooled(x, lax.max, -np.inf, (2, 3), (1, 2), "SAME") ** 3)), M),
    "sort by two keys": (lambda a, b, c: lax.sort((a, b, c), 0, num_keys=1), M, M * M, np.arange(24).reshape(4, 6)),
    "sort complex": (jnp.sort, Z),
    "top k": (lambda x: (*lax.top_k(x, 2), *lax.approx_min_k(x, 3)), M),
    "convolution": (lambda x, k: lax.conv_general_dilated(x, k, (2, 1), ((1, -1), (2, 0)), (1, 2), (2, 1), ("CHWN", "OIWH", "HNCW"), 2), wave(4, 6, 3, 2), wave(6, 2, 2, 2)),
    "convolution in batch groups": (lambda x, k: lax.conv_general_dilated(x, k, (1,), "SAME", batch_group_count=2), wave(4, 2, 4), wave(6, 2, 2)),
    "convolution, complex": (lambda x, k: lax.conv(x, k, (1,), "VALID"), wave(1, 2, 4, dtype=complex), wave(2, 2, 2, dtype=complex)),
    "convolution without space": (lambda x, k: lax.conv(x, k, (), "VALID"), wave(2, 3), wave(4, 3)),
    "transforms": (lambda x, z: (jnp.fft.rfftn(x), jnp.fft.irfft2(z), jnp.fft.ifft2(z)), wave(2, 3, 4), Z),
    "padding": (lambda x, s: lax.pad(x, s, ((-1, 2, 1), (3, -4, 2))), M, np.float64(2)),
    "mixed product": (lambda a, b: lax.dot_general(a, b, (((0,), (0,)), ((), ())), preferred_element_type=float), np.arange(4), M),
    "complex kinks": (lambda z: (abs(z), lax.sign(z), lax.max(z, z * z), lax.rsqrt(z), lax.logistic(z)), Z),
    "special functions": (lambda x: (lax.bessel_i1e(9 * x), lax.bessel_i0e(x), lax.zeta(2.0, x + 2), lax.igamma(x + 2, x + 1.5)), V),
    "integers": (lambda a, b: (a**b, lax.clz(a), lax.population_count(a), lax.div(a, b), lax.rem(a, b)), BITS, np.int8([1, 2, 3, 0, 2])),
    "bits": (lambda a, b: (lax.bitcast_convert_type(a, np.uint8), lax.bitcast_convert_type(b, np.int16), lax.shift_right_arithmetic(b, b % 9)), np.int32([-5, 70000]), np.uint8([[1, 200]])),
    "scan": (lambda c, xs: lax.scan(lambda c, x: (jnp.sin(c * x), c), c, xs, reverse=True), wave(6), M),
    "counted at run time": (lambda n, x: lax.fori_loop(1, n, lambda i, y: jnp.cos(y * i), x), np.int32(4), V),
    "counted down": (lambda x: lax.while_loop(lambda s: (s[0] >= -3) & (s[1][0] < 9), lambda s: (s[0] - 2, s[1] * s[1] + s[0]), (2, x)), V),
    "no limit": (lambda x, n: [lax.while_loop(lambda s, k=k: (s[0] <= k) & (s[1] < 99), lambda s: (s[0] + 1, s[1] ** 2), (0, x)) for k in (n, 2**63 - 1)], np.float64(2), np.int64(2**63 - 1)),
    "never entered": (lambda x: lax.while_loop(lambda s: s[0] < -2, lambda s: (s[0] + 1, s[1] * 2), (3, x)), V),
    "to a tolerance": (heron, V + 2),
    "branches": (lambda i, x: (lax.switch(i, [jnp.sin, jnp.log, jnp.exp], x), lax.cond(i > 9, jnp.log, jnp.cos, x)), np.int32(7), V),
}
FACTORISATIONS = {
    "solve": (jnp.linalg.solve, SQUARE, wave(2, 4, 2)),
    "lu": (lambda a: (*lax.linalg.lu(a), *lax.linalg.lu(a.T)), Z),
    "slogdet": (jnp.linalg.slogdet, SQUARE),
    "cholesky": (lambda a: jnp.linalg.cholesky(a @ a.conj().T), Z),
    "triangular": (lambda a, b: lax.linalg.triangular_solve(a, b, transpose_a=True, conjugate_a=True), Z[:, :3] + 2 * np.eye(3), Z.T),
    "eigh": (lambda a: squared(jnp.linalg.eigh(a, "U", False)), Z[:, :3]),
    "svd": (lambda a: [*squared(jnp.linalg.svd(a, False)), jnp.linalg.svdvals(a.T)], Z),
    "qr": (lambda a: (*jnp.linalg.qr(a), *jnp.linalg.qr(a.T), *jnp.linalg.qr(a.T, "complete")), wave(3, 4)),
}
ADD = "^bb0(%x: $s, %y: $s): %z = stablehlo.add %x, %y : $s stablehlo.return %z : $s"
NORM = "{epsilon = 0.125 : f32, feature_index = 1 : i64}"
BY_HAND = {
    "reversed window": ('%r = stablehlo.convolution(%a, %b) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {reverse = [true]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : ($a, $b) -> tensor<1x3x2xf64>', "tensor<1x3x2xf64>", wave(1, 4, 2), wave(2, 2, 2)),
    "tuples": ("%t = stablehlo.tuple %a, %b : tuple<$a, $b> %u = stablehlo.tuple %t, %a : tuple<tuple<$a, $b>, $a> %v = stablehlo.get_tuple_element %u[0] : (tuple<tuple<$a, $b>, $a>) -> tuple<$a, $b> %r = stablehlo.get_tuple_element %v[1] : (tuple<$a, $b>) -> $b", "$b", V, M),
    "if": ('%r = "stablehlo.if"(%b) ({ %x = stablehlo.sine %a : $a stablehlo.return %x : $a }, { %x = stablehlo.log %a : $a stablehlo.return %x : $a }) : ($p) -> $a', "$a", V, np.True_),
    "map": ('%r = "stablehlo.map"(%a, %b) ({ ^bb0(%x: $s, %y: $s): %z = stablehlo.atan2 %x, %y : $s stablehlo.return %z : $s }) {dimensions = array<i64: 0, 1>} : ($a, $b) -> $a', "$a", M, M + 2),
    "clamp": ("%r = stablehlo.clamp %b, %a, %c : ($s, $a, $s) -> $a", "$a", V, np.float64(-0.3), np.float64(0.5)),
    "dot": ("%r = stablehlo.dot %a, %b : ($a, $b) -> tensor<4xf64>", "tensor<4xf64>", M, wave(6)),
    "cholesky": ("%r = stablehlo.cholesky %a, lower = false : $a", "$a", wave(3, 3) + 3 * np.eye(3)),
    "from the right": ('%r = "stablehlo.triangular_solve"(%a, %b) {left_side = false, lower = true, unit_diagonal = true, transpose_a = #stablehlo<transpose TRANSPOSE>} : ($a, $b) -> $b', "$b", wave(6, 6), M),
    "normalise": (f'%r:3 = "stablehlo.batch_norm_training"(%a, %b, %c) {NORM} : ($a, $b, $c) -> ($a, $b, $b)', "$a, $b, $b", T, wave(4), wave(4) + 1),
    "normalised": (f'%r = "stablehlo.batch_norm_inference"(%a, %b, %b, %b, %c) {NORM} : ($a, $b, $b, $b, $c) -> $a', "$a", T, wave(4), wave(4) + 1),
    "its gradient": (f'%r:3 = "stablehlo.batch_norm_grad"(%a, %b, %b, %c, %d) {NORM} : ($a, $b, $b, $c, $a) -> ($a, $b, $b)', "$a, $b, $b", T, wave(4), wave(4) + 1, T * T),
    "broadcasting": ("%r = chlo.broadcast_multiply %a, %b {broadcast_dimensions = array<i64: 1>} : ($a, $b) -> $a", "$a", M, wave(6)),
    "select rows": ('%r = "stablehlo.torch_index_select"(%a, %b) {dim = 2 : i64, batch_dims = 1 : i64} : ($a, $b) -> tensor<3x4x2xf64>', "tensor<3x4x2xf64>", T, np.int32([[0, 4], [1, 1], [3, 2]])),
    "sum from an offset": (f'%r = "stablehlo.reduce_window"(%a, %b) ({{ {ADD} }}) {{window_dimensions = array<i64: 3>, padding = dense<1> : tensor<1x2xi64>}} : ($a, $s) -> $a', "$a", V, np.float64(5)),
    "negative powers": ("%r = stablehlo.power %a, %b : $a", "$a", np.int32([1, -1, -1, 2, 3]), np.int32([-2, -3, -2, -1, 2])),
    "total order": ("%r = stablehlo.compare LT, %a, %b, TOTALORDER : ($a, $b) -> tensor<3xi1>", "tensor<3xi1>", np.array([-0.0, 1, np.nan]), np.array([0.0, np.nan, 1])),
    "complex constant": ("%k = stablehlo.constant dense<[(1.5, -2.0), (0x3FF0000000000000, 0.1)]> : $a %r = stablehlo.multiply %a, %k : $a", "$a", wave(2, dtype=complex)),
}
# fmt: on


@pytest.mark.parametrize("name", FROM_JAX)
def test_what_jax_writes(name):
    f, *args = FROM_JAX[name]
    assert_read_right(lowered(f, *args), *args)


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
@pytest.mark.parametrize("name", FACTORISATIONS)
def test_library_calls_of_either_platform_run_here(name, platform):
    f, *args = FACTORISATIONS[name]
    assert_read_right(lowered(f, *args, platform=platform), *args, reference=lowered(f, *args))


def test_running_sums_as_written_for_a_gpu():
    f, *args = FROM_JAX["running"]
    assert_read_right(lowered(f, *args, platform="cuda"), *args, reference=lowered(f, *args))


@pytest.mark.parametrize("name", BY_HAND)
def test_what_other_producers_write(name):
    body, results, *args = BY_HAND[name]
    assert_read_right(function(body, args, results), *args)


def test_a_scatter_of_two_arrays_at_once():
    """XLA's own corrupts the heap on this one."""

    def in_numpy(x, places, updates):
        x, y = x.copy(), x.copy()
        for i, u in zip(places, updates, strict=True):
            if i >= 0:
                x[i], y[i] = y[i] * u, x[i] + u
        return x, y

    body = '%r:2 = "stablehlo.scatter"(%a, %a, %b, %c, %c) ({ ^bb0(%x: $s, %y: $s, %u: $s, %v: $s): %z = stablehlo.multiply %y, %u : $s %w = stablehlo.add %x, %v : $s stablehlo.return %z, %w : $s, $s }) {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>} : ($a, $a, $b, $c, $c) -> ($a, $a)'
    args = V, np.int32([5, -1, 5]), wave(3)
    module = function(body, args, "$a, $a")
    assert_same(ad.hlo_call(module, *args), in_numpy(*args))
    gradients = ad.gradient(lambda *xs: weighted(ad.hlo_call(module, *xs)), *args)
    assert_gradients(gradients, lambda *xs: weighted(in_numpy(*xs)), args)


def test_forms_that_xla_does_not_take():
    product = '%r = "stablehlo.einsum"(%a, %b) {einsum_config = "ijk,jl->li"} : ($a, $b) -> tensor<6x3xf64>'
    (got,) = ad.hlo_call(function(product, [T, M], "tensor<6x3xf64>"), T, M)
    assert_same(got, np.einsum("ijk,jl->li", T, M))
    strided = """%k = stablehlo.constant dense<2> : $b
      %r = stablehlo.real_dynamic_slice %a, %b, %b, %k : ($a, $b, $b, $b) -> tensor<3xf64>"""
    start = np.array([1])
    assert_same(ad.hlo_call(function(strided, [V, start], "tensor<3xf64>"), V, start), (V[1::2],))


@pytest.mark.parametrize(
    "dtype", [bool, np.uint8, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, np.complex64]
)
@pytest.mark.parametrize("size", [0, 1, 3, 200])
def test_constants_keep_their_bits(dtype, size):
    array = (np.arange(size) % 5 * 0.75).astype(dtype)
    (got,) = ad.hlo_call(ad.code_hlo(lambda: array))
    assert (got.dtype, got.tobytes()) == (array.dtype, array.tobytes())


def test_a_constant_in_a_resource():
    text = function(
        "%r = stablehlo.constant dense_resource<w> : tensor<7xf64>", [], "tensor<7xf64>"
    )
    blob = f'{{-# dialect_resources: {{builtin: {{w: "0x08000000{V.tobytes().hex()}"}}}} #-}}'
    assert_same(ad.hlo_call(text + blob), (V,))
    with pytest.raises(ad.ModuleError, match="not in the module"):
        ad.hlo_call(text)


def test_a_scan_is_counted_and_does_not_carry_its_inputs():
    f, *args = FROM_JAX["scan"]
    (loop,) = [node for node in load(lowered(f, *args)).nodes if node.op is ops.loop]
    assert loop.attrs["bound"] == 4
    assert [x.shape for x in loop.operands[1:]] == [(6,), (4, 6)]


def hessenberg_trace(a, x):
    return jnp.trace(lax.linalg.hessenberg(a)[0]) * x


@pytest.mark.skipif(ad.devices()[0].platform != "cpu", reason="the op is LAPACK's")
@pytest.mark.parametrize("overlay", [True, False])
def test_an_unknown_op_passes_through_while_it_is_inactive(overlay):
    a, x = wave(3, 3), wave(2)
    module, trace = lowered(hessenberg_trace, a, x), np.full(2, np.trace(a))
    with ad.with_config(overlay_zygote_calls=overlay):
        assert_same(ad.grad(lambda x: ad.hlo_call(module, a, x)[0].sum())(x), trace)
        with pytest.raises(ad.DifferentiationError, match=r"<module>:\d+: .*@lapack_dgehrd_ffi"):
            ad.grad(lambda a: ad.hlo_call(module, a, x)[0].sum())(a)
    (batched,) = ad.vmap(lambda a: ad.hlo_call(module, a, x))(np.stack([a, 2 * a]))
    assert_same(batched, np.outer([1, 2], trace * x))
    assert_same(plain_xla(ad.differentiate_hlo(module, 1))(a, x, np.ones(2)), (trace,))


def test_an_op_of_an_unknown_dialect_is_kept_in_the_derivative():
    body = '%k = "lab.table"(%a) {rows = 7 : i32} : ($a) -> $a %r = stablehlo.multiply %k, %b : $a'
    module = function(body, [V, V], "$a")
    assert '"lab.table"(%arg0) {rows = 7 : i32}' in ad.differentiate_hlo(module, wrt=[1])
    with pytest.raises(ad.DifferentiationError, match=r"<module>:2: `lab\.table`"):
        ad.differentiate_hlo(module)
    with pytest.raises(ad.CompileError):
        ad.hlo_call(module, V, V)


@pytest.mark.skipif(ad.devices()[0].platform != "cpu", reason="the op is LAPACK's")
def test_a_custom_call_that_fails_when_it_runs_gives_our_error():
    body = "%r = stablehlo.custom_call @lapack_dgehrd_ffi(%a) {api_version = 4 : i32} : ($a) -> $a"
    with pytest.raises(ad.CompileError, match=r"test_reading\.py:\d+: XLA cannot run"):
        ad.hlo_call(function(body, [V], "$a"), V)


def test_a_derivative_is_not_lost_in_the_bits_of_a_float():
    def doubled(x):
        return lax.bitcast_convert_type(lax.bitcast_convert_type(x, np.int64) + 2**52, float)

    module = lowered(doubled, V)
    assert_same(ad.hlo_call(module, V), (2 * V,))
    with pytest.raises(ad.DifferentiationError, match="bits"):
        ad.grad(lambda x: ad.hlo_call(module, x)[0].sum())(V)
