"""Short reductions and narrow convolutions as elementwise kernels, against NumPy."""

import numpy as np
import pytest

import autodiff as ad
from lowering.passes.optimiser import optimise
from lowering.platforms.cpu_products import ConvolveByTaps
from lowering.platforms.short_reductions import UnrollShortReductions
from lowering.runtime.inspection import traced_region
from tests.support.references import assert_same, wave
from tracer import ops
from tracer.ir import Trait, evaluate, verify

P, Q, IMAGES = wave(200, 5), wave(100, 5, phase=1), wave(8, 24, 24, 16)
IMAGES[0, 0, 0, 0], IMAGES[1, 5, 7, 1], P[3, 2] = np.nan, np.inf, np.nan


def distances(p, q):
    return ((p[:, None] - q) ** 2).sum(2)


def ops_after(make, f, *args):
    region = make().run(optimise(traced_region(f, args)))
    verify(region)
    with np.errstate(all="ignore"):
        assert_same(evaluate(region, args), [f(*args)])
    return {node.op for node in region.walk()}


@pytest.mark.parametrize(
    ("f", "args", "stays"),
    [
        (distances, (P, Q), False),
        (lambda p, q: np.abs(p[:, None] * q[0] - q).max(2), (P, Q), False),
        (lambda x: ad.nn.max_pool(np.maximum(x + x[2, 0, 0], 0), (3, 2)), (IMAGES,), False),
        (lambda x: ad.nn.avg_pool(x, 2), (IMAGES,), False),
        (lambda x: x.min(3), (IMAGES,), True),
        (lambda x: x.sum((1, 2)), (IMAGES,), True),
    ],
)
def test_short_reductions(f, args, stays):
    assert (
        any(op.has(Trait.REDUCTION) for op in ops_after(UnrollShortReductions, f, *args)) == stays
    )


def test_distances_store_no_terms():
    if ad.devices()[0].platform == "cpu":
        assert ad.analyze(distances, P, Q).temp_bytes < 2 * 8 * len(P) * len(Q)


@pytest.mark.parametrize(
    ("kernel", "options", "stays"),
    [
        (wave(3, 3, 3, 16), {"padding": "SAME"}, False),
        (wave(2, 3, 2, 20), {"stride": (2, 1), "dilation": (1, 2), "padding": [(0, 2), 1]}, False),
        (wave(3, 3, 16, 16), {}, True),
    ],
)
def test_narrow_convolutions(kernel, options, stays):
    x = IMAGES[..., : kernel.shape[2]].copy()
    found = ops_after(ConvolveByTaps, lambda x, k: ad.nn.conv(x, k, **options), x, kernel)
    assert (ops.convolution in found) == stays
