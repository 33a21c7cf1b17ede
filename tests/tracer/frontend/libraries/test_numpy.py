"""What libraries ask of an ndarray, and NumPy's rarer functions and keywords."""

import numbers

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import autodiff as ad
from tests.support.references import assert_same, wave
from tests.support.rules import check_rule, interpreted

V, M = wave(5), wave(3, 4)
GRID = np.array([-1.5, -0.4, 0.1, 0.35, 0.9])
GAPS = np.array([[0.5, np.nan, -1.2], [2.0, 0.7, np.nan], [0.1, 0.9, 1.4]])
METHODS = "linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf hazen weibull"
METHODS += " closest_observation interpolated_inverted_cdf median_unbiased normal_unbiased"


class Box:
    def __init__(self, a):
        self.a = a

    def __array__(self, dtype=None, copy=None):
        return np.array(self.a, dtype, copy=copy)


class Doubled:
    def __init__(self, a):
        self.parts = {"a": list(a)}

    def __array__(self, dtype=None):
        return np.array([2 * x for x in self.parts["a"]], dtype)

    def sum(self, **_):
        return 7.0


def whole(v):
    return (4 * v).astype(int)


def placed(v):
    xp = v.__array_namespace__()
    made = xp.zeros(5, device=v.device), np.ones(5, like=v), np.empty_like(v, device="cpu")
    for array in made:
        array[:] = v.to_device("cpu")
    return made, np.asarray([v[0], 1], like=v), xp.linspace(v[0], 1, 3, device="cpu")


def frozen(v):
    v.flags.writeable = False
    try:
        v[0] = 1
    except ValueError:
        v = v + 1
    v.setflags(write=False)
    tail = v[1:]
    v.setflags(write=True)
    v[1] = 3
    return tail, tail.flags["W"], tail.flags.owndata, tail.base is v, v.base is None


def offered(v):
    box = Box(v)
    aliases = np.asarray(box) is v, np.array(box) is v, np.asarray(box, copy=False) is v
    operands = v * box, box - v, np.sin(box), np.dot(box, v), np.average(v, weights=Box(v * v))
    return aliases, operands, np.array(box, complex), np.array([box, v]), np.stack([box, box])


def offered_without_copy(v):
    return np.asarray(Doubled(v)), np.mean(Doubled(v)), np.sum(Doubled(v))


def asked_for_its_type(v):
    tests = isinstance(v[0], numbers.Real), isinstance(v[0], numbers.Integral), np.isfortran(v)
    return tests, np.finfo(v[0]).eps, np.common_type(v, whole(v)) is np.float64


def written_through_views(m):
    z = m.view(complex)
    z[0, 1] *= 1j
    z.view(float)[1, 1] = m[2, 2]
    as_strided(m[1:], (2, 2), (32, 16))[1] *= 2
    np.nan_to_num(m, copy=False)[0, 0] = 0
    return m, z, m.view(np.ndarray), as_strided(m[0, 2:], (3, 3), (-8, 8))


def overlapping(v):
    pairs = (v, v[1:]), (v[::2], v[1::2]), (v, v + 1), (v[:2], v[2:])
    return [(np.shares_memory(*pair), np.may_share_memory(*pair)) for pair in pairs], v


def scaled_edge(line, widths, axis, options):
    line[: widths[0]] = options["k"] * line[widths[0]]


def as_sets(v):
    k, others = whole(v), np.array([3, -3, 1])
    found = *np.unique(np.r_[v, v], True, True, True), *np.intersect1d(k, others, False, True)
    found += np.union1d(v, v[:2]), np.setdiff1d(k, others), np.setxor1d(k, others)
    return [np.sum(x * np.cumsum(np.ones_like(x))) for x in (*found, np.trim_zeros(v * (k > 0)))]


OF_A_VECTOR = [
    *(placed, frozen, offered, offered_without_copy, asked_for_its_type, overlapping, as_sets),
    lambda v: (list(np.broadcast(v[:2], v[0])), sliding_window_view(v, 2, writeable=True)),
    lambda v: (np.frexp(100 * v), np.lcm(whole(v), 6), np.gcd.reduce(6 * whole(v))),
    lambda v: (np.add.reduceat(v, [0, 2, 1, 4]), np.multiply.reduceat(v, abs(whole(v)))),
    lambda v: (np.clip(v, 0, v[0], np.ones(5), where=v < 0.5), np.unwrap(9 * v, period=5 + v[0])),
    lambda v: np.piecewise(v, [v < 0], [lambda x, a: a * x, 0], a=v[0]),
    lambda v: (np.r_["1,2,0", v, v], np.r_[v[0] : 2 : 4j, 0:3], np.mgrid[0 : v[0] : 3j]),
    lambda v: np.searchsorted(np.sort(v.round() + 1j * v), v.round() - 1j * v, "right"),
    lambda v: (np.isin(whole(v), np.arange(1, 200, 2)), whole(v).clip(0, 1).choose([v, -v])),
    lambda v: np.ravel_multi_index((whole(v), whole(v)), (2, 3), ("wrap", "clip"), "F"),
    lambda v: np.quantile(v, [0, 0.3, 1], weights=v * v, method="inverted_cdf"),
    lambda v: np.histogram2d(v, -v, [GRID, 3], density=True, weights=v * v),
    lambda v: np.polyfit(GRID, v, 2, cov=True),
    lambda v: np.polyfit(v, np.c_[GRID, v * v], 1, full=True, w=2 + v),
]
OF_A_MATRIX = [
    written_through_views,
    lambda m: (np.add(m, 1, order="F").flags.f_contiguous, np.require(m.T, None, "COW").flags["C"]),
    lambda m: (np.maximum.reduceat(m, [0, 3], 1), np.vecdot(m, m, axis=0, keepdims=True)),
    lambda m: np.nanvar(m[:, :3] + GAPS, 1, mean=m[:, :1], correction=1),
    lambda m: np.nanpercentile(
        m[:, :3] + GAPS, [60], 1, weights=m[:, :3] ** 2, method="inverted_cdf"
    ),
    lambda m: np.unpackbits(np.packbits(m > 0, 0, bitorder="little"), 1, -3),
    lambda m: (
        np.pad(m, 1, scaled_edge, k=m[0, 0]),
        np.apply_along_axis(np.sum, 0, m, keepdims=True),
    ),
    lambda m: [np.pad(m, (7, 1), mode, reflect_type="odd") for mode in ("reflect", "symmetric")],
]


@pytest.mark.breadth
@pytest.mark.parametrize(("f", "x"), [(f, V) for f in OF_A_VECTOR] + [(f, M) for f in OF_A_MATRIX])
def test_value_and_derivatives(f, x):
    check_rule(lambda x: (f(x), x[0]), x, order=1)


def test_every_method_of_quantiles():
    def f(a, q):
        return [np.nanquantile(a, q, 0, method=method) for method in METHODS.split()]

    q = np.arange(13) / 12
    assert_same(interpreted(f, GAPS, q)(GAPS, q), f(GAPS, q))


@pytest.mark.exhaustive
def test_sets_in_xla():
    assert_same(ad.compile(as_sets)(V), as_sets(V))


def test_a_dtype_that_depends_on_values_is_complex_only_where_they_are_unknown():
    def f(v):
        return np.emath.sqrt(v * v), np.real_if_close(v + 0j), np.poly([v[0] * 1j, v[0] * -1j])

    assert_same(ad.withgradient(lambda v: (v[0], f(v)), V).val[1], f(V))
    assert_same(interpreted(f, V)(V), tuple(x + 0j for x in f(V)))


def test_a_named_rule_for_the_bins():
    with pytest.warns(ad.PerformanceWarning, match="number of bins"):
        found = ad.withgradient(lambda m: (m[0, 0], np.histogram(m, "auto")), M).val[1]
    assert_same(found, np.histogram(M, "auto"))


@pytest.mark.parametrize(
    ("f", "error", "words"),
    [
        (lambda m: np.array([m[0, 0], m[0, 1]], dtype=object), ad.TracingError, "dtype object"),
        (lambda m: m[:, [0, 1]].flags.c_contiguous, ad.TracingError, "memory order"),
        (lambda m: as_strided(m, (20,), (8,)), ad.TracingError, "leaves the array's memory"),
        (lambda m: as_strided(m, (2, 2), (8, 8))[0].fill(1), ad.TracingError, "may overlap"),
        (lambda m: m.view(np.int64), ad.TracingError, "another dtype"),
        (lambda m: m.to_device("gpu"), ValueError, "device"),
        (lambda m: np.asarray_chkfinite(m + np.inf), ValueError, "infs or NaNs"),
        (lambda m: np.add.reduceat(m, [3]), IndexError, "out-of-bounds"),
        (lambda m: np.quantile(m, 0.5, weights=m * m), ValueError, "inverted_cdf"),
    ],
)
def test_refusals(f, error, words):
    with pytest.raises(error, match=words):
        interpreted(f, M)(M)


def test_place_takes_what_extract_gives():
    def f(x):
        y = np.ones(7)
        for mask in (x > 0, x > 9):
            np.place(y, mask, np.extract(mask, x) ** 2)
        np.place(y, x > 9, [])
        return y

    check_rule(f, wave(7))
