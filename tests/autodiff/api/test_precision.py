"""The options for products and convolutions. Each test fails if its option is ignored."""

import re

import ml_dtypes
import numpy as np
import pytest

import autodiff as ad
from tests.support.references import assert_same, wave

Preset = ad.DotGeneralAlgorithmPreset
BF16, F8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
A, B = wave(16, 64, dtype=np.float32), wave(64, 32, phase=1, dtype=np.float32)
EXACT = np.float64(A) @ np.float64(B)
on_a_cpu = pytest.mark.skipif(ad.devices()[0].platform != "cpu", reason="a GPU lacks some presets")


def loss(a, b):
    return np.sum(np.tanh(a @ b), dtype=np.float32)


def products(f, *args):
    return re.findall(r"stablehlo\.(?:dot_general|convolution).*", ad.code_hlo(f, *args))


def test_a_precision_reaches_its_own_products_and_their_adjoints():
    def f(a, b):
        with ad.with_config(dot_general_precision="highest"):
            first = a @ b
        return np.sum(np.tanh(first) @ b.T @ b)

    lines = products(ad.grad(f, (0, 1)), A, B)
    assert sum("[HIGHEST, HIGHEST]" in line for line in lines) == 3 < len(lines)
    with ad.with_config(dot_general_precision=("HIGH", ad.PrecisionConfig.DEFAULT)):
        assert "[HIGH, DEFAULT]" in products(ad.vmap(np.matmul, (0, None)), A, B)[0]
    with ad.with_config(dot_general_precision=None):
        assert "precision" not in products(np.matmul, A, B)[0]


def test_convolution_precision():
    slopes = ad.grad(lambda x, k: np.sum(ad.nn.conv(x, k) ** 2), (0, 1))
    with ad.with_config(convolution_precision="HIGH"):
        lines = products(slopes, wave(1, 5, 2), wave(2, 2, 3))
    assert len(lines) == 3 and all("precision HIGH>" in line for line in lines)


def test_the_options_are_part_of_both_cache_keys(compiles):
    compiled = ad.compile(np.matmul)
    for options in (
        {},
        {"dot_general_precision": "HIGH"},
        {"dot_general_algorithm": "F32_F32_F32"},
    ):
        before = compiles()
        with ad.with_config(**options):
            compiled(A, B), compiled(A, B), ad.gradient(loss, A, B), ad.gradient(loss, A, B)
        assert compiles() == before + 2


@pytest.mark.parametrize("preset", list(Preset)[1:], ids=lambda preset: preset.name)
def test_every_preset_shows_in_the_product_and_its_adjoints(preset):
    dtype = F8 if "F8" in preset.name else np.float32
    with ad.with_config(dot_general_algorithm=preset):
        lines = products(ad.grad(loss, (0, 1)), A.astype(dtype), B.astype(dtype))
    lhs, _, accumulation = re.sub("ANY_F8", "f8E4M3FN", preset.name).lower().split("_")[:3]
    operations = re.search(r"_X(\d)|$", preset.name)[1] or 1
    assert len(lines) == 3
    for line in lines:
        assert f"lhs_precision_type = {lhs}," in line.lower()
        assert f"accumulation_type = {accumulation.replace('any', 'f32')}," in line
        assert f"num_primitive_operations = {operations}," in line
        assert f"imprecise_accumulation = {str('FAST' in preset.name).lower()}" in line


ERRORS = {
    "BF16_BF16_F32": (1e-3, 1e-1),
    "F16_F16_F32": (1e-4, 1e-2),
    "TF32_TF32_F32": (1e-4, 2e-2),
    "BF16_BF16_F32_X3": (5e-6, 1e-3),
    "BF16_BF16_F32_X6": (0, 1e-5),
    "BF16_BF16_F32_X9": (0, 1e-5),
    "TF32_TF32_F32_X3": (0, 2e-5),
    "F32_F32_F32": (0, 1e-5),
}


@pytest.mark.parametrize("preset", ERRORS)
def test_a_preset_is_as_precise_as_it_says(preset):
    with ad.with_config(dot_general_algorithm=preset):
        got = ad.compile(np.matmul)(A, B)
    least, most = ERRORS[preset]
    assert got.dtype == np.float32 and least < np.max(abs(got - EXACT)) < most


@on_a_cpu
@pytest.mark.parametrize("overlay", [True, False])
def test_the_rounding_is_emulated_also_in_adjoints(overlay):
    def rounded(x):
        return x.astype(BF16).astype(np.float32)

    seed, algorithm = (
        wave(16, 32, dtype=np.float32),
        ad.DotGeneralAlgorithm(BF16, "bf16", np.float32),
    )
    with ad.with_config(dot_general_algorithm=algorithm, overlay_zygote_calls=overlay):
        y, back = ad.pullback(np.matmul, A, B)
    assert_same((y, back(seed)[0]), (rounded(A) @ rounded(B), rounded(seed) @ rounded(B).T))


@on_a_cpu
def test_the_type_of_the_sum_is_emulated():
    def run(preset, a, b):
        with ad.with_config(dot_general_algorithm=preset):
            return ad.compile(np.matmul)(a, b)

    cancelling = np.float32([1e8, 1, -1e8]), np.ones(3, np.float32)
    assert run("F64_F64_F64", *cancelling) == 1
    assert run("F16_F16_F16", np.float32([2048, 1]), np.ones(2, np.float32)) == 2048
    assert run("BF16_BF16_F32_X3", np.float32([np.inf, 1]), np.ones(2, np.float32)) == np.inf


def test_both_survive_an_export():
    with ad.with_config(dot_general_algorithm="BF16_BF16_F32"):
        artifact, expected = ad.export(np.matmul, A, B), ad.compile(np.matmul)(A, B)
    assert_same(ad.hlo_call(artifact, A, B), (expected,))
    with ad.with_config(dot_general_precision="HIGHEST"):
        artifact = ad.export(np.matmul, A, B)
    assert ad.differentiate_hlo(artifact).count("[HIGHEST, HIGHEST]") == 2


def test_the_adjoint_of_a_factorisation_keeps_full_precision():
    with ad.with_config(dot_general_algorithm="BF16_BF16_F32"):
        lines = products(
            ad.grad(lambda a: np.linalg.cholesky(a).sum()), np.eye(3, dtype=np.float32)
        )
    assert lines and all("HIGHEST" in line for line in lines)


@pytest.mark.parametrize(
    ("options", "dtype", "message"),
    [
        ({"dot_general_precision": "HIGHER"}, float, "DEFAULT, HIGH, HIGHEST"),
        ({"dot_general_algorithm": "BF16"}, float, "TF32_TF32_F32_X3"),
        ({"dot_general_algorithm": "F32_F32_F32", "dot_general_precision": "HIGH"}, float, "None"),
        ({"dot_general_algorithm": ad.DotGeneralAlgorithm(BF16, BF16, float)}, float, "no such"),
        ({"dot_general_algorithm": "ANY_F8_ANY_F8_F32"}, float, "cannot multiply float64"),
        ({"dot_general_algorithm": "F32_F32_F32"}, complex, "cannot multiply complex128"),
    ],
)
def test_an_invalid_combination(options, dtype, message):
    with pytest.raises(ValueError, match=message), ad.with_config(**options):
        ad.code_hlo(np.matmul, A.astype(dtype), B.astype(dtype))


def test_what_a_preset_says_of_itself():
    assert Preset.F16_F16_F32.accumulation_eltype() == np.float32
    assert Preset.BF16_BF16_F32_X6.supported_lhs_eltype() == (np.float32,)
    assert Preset.BF16_BF16_F32.supported_rhs_eltype() == (BF16, np.float32)
    assert Preset.BF16_BF16_F32.supported_output_eltype(BF16, BF16) == (np.float32, BF16)
    assert Preset.BF16_BF16_F32.supported_output_eltype("f4", "f4") == (np.float32,)
    assert Preset.DEFAULT.supported_lhs_eltype() is None
    with pytest.raises(ValueError, match="rhs_component_count"):
        ad.DotGeneralAlgorithm("tf32", "tf32", "f4", rhs_component_count=0)
