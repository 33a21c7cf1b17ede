"""Every ufunc against NumPy or SciPy: on all dtypes, at special values, and in its methods."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from scipy import special

import autodiff as ad
from tests.support.references import TOLERANCES, assert_same, check, wave
from tracer.frontend.registry import IMPLEMENTATIONS

# Of SciPy's, those that stay in their operands' precision. The others have tests of their own.
OF_SCIPY = (
    "digamma entr erf erfc erfinv expit expm1 gamma gammaln gammasgn log1p log_expit log_ndtr "
    "logit ndtr rel_entr xlog1py xlogy"
)
UFUNCS = [f for f in IMPLEMENTATIONS if isinstance(f, np.ufunc) and not f.signature]
UFUNCS = [f for f in UFUNCS if getattr(np, f.__name__, None) is f]
UFUNCS += [getattr(special, name) for name in OF_SCIPY.split()]
WITH_METHODS = [f for f in UFUNCS if f.reduce in IMPLEMENTATIONS]
each_ufunc = pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda f: f.__name__)

FLOATS = [0.0, -0.0, 0.3, -0.7, 1, -1, 2.5, -3.5, 8, 49, 1e-3, 1e3, np.inf, -np.inf, np.nan]
SAMPLES = [
    np.array([False, True]),
    np.array([0, 1, -1, 2, -7, 9, 127, -128], np.int8),
    np.array([0, 1, 2, 7, 9, 255], np.uint8),
    np.array([0, 1, -1, 3, -7, 64, 65, 2**40 + 5, -(2**63)], np.int64),
    np.array([0, 1, 3, 65, 2**63 + 1], np.uint64),
    np.array(FLOATS, np.float16),
    np.array(FLOATS, np.float32),
    np.array([*FLOATS, 1e200, -1e-200], np.float64),
    np.array([0.3 + 0.4j, -2 + 1j, -2 - 3j, 0.5 - 0.1j, 4 + 0.5j], np.complex128),
]


def operand_sets(ufunc):
    is_scipy = getattr(special, ufunc.__name__, None) is ufunc
    for x in SAMPLES:
        if is_scipy and x.dtype.kind != "f":
            continue
        if ufunc is np.reciprocal and x.dtype.kind in "biu":  # of zero it is undefined in C
            yield (x[x != 0],)
        elif ufunc.nin == 1:
            yield (x,)
        elif ufunc is np.ldexp:
            yield x[:, None], np.array([-3, 0, 5, 1000, -1000])
        elif ufunc is np.power and x.dtype.kind == "i":
            yield x[:, None], x[x >= 0]
        elif ufunc is np.nextafter:  # XLA flushes the denormals next to zero
            yield x[x != 0, None], x
        else:
            yield x[:, None], x


@each_ufunc
def test_values_on_every_dtype(ufunc):
    cases = []
    for operands in operand_sets(ufunc):
        try:
            with np.errstate(all="ignore"):
                cases.append((operands, ufunc(*operands)))
        except TypeError:
            with pytest.raises(TypeError):
                ad.compile(ufunc)(*operands)
    results = ad.compile(lambda sets: [ufunc(*xs) for xs in sets])([xs for xs, _ in cases])
    for got, (_, expected) in zip(results, cases, strict=True):
        assert_same(got, expected)


def takes_floats(ufunc):
    return any(loop.startswith("d" * ufunc.nin) for loop in ufunc.types)


@pytest.mark.breadth
@pytest.mark.parametrize("ufunc", [*filter(takes_floats, UFUNCS)], ids=lambda f: f.__name__)
def test_gradient(ufunc):
    offset = 1.6 if ufunc is np.arccosh else 0.5
    operands = [offset + 0.4 * wave(*shape, phase=len(shape)) for shape in [(2, 3), (3,)]]
    operands = operands[: ufunc.nin]
    takes_complex = ufunc.__module__ == "numpy" if hasattr(ufunc, "__module__") else False
    if takes_complex and any(loop.startswith("D" * ufunc.nin) for loop in ufunc.types):
        complexes = [wave(*x.shape, phase=x.ndim, dtype=complex) for x in operands]
        check(lambda *xs: (ufunc(*xs[: ufunc.nin]), ufunc(*xs[ufunc.nin :])), *operands, *complexes)
    else:
        check(ufunc, *operands)


@pytest.mark.breadth
@pytest.mark.parametrize("ufunc", WITH_METHODS, ids=lambda f: f.__name__)
def test_methods(ufunc):
    x = 1.2 + wave(3, 4)
    if not takes_floats(ufunc):
        x = np.arange(12).reshape(3, 4) % 3 + 1
    elif ufunc.types[0].endswith("?"):
        x = x > 1

    def methods(x):
        return ufunc.outer(x[0], x[1]), ufunc.reduce(x), ufunc.accumulate(x, 1)

    try:
        methods(x)
    except TypeError:
        with pytest.raises(TypeError):
            ad.compile(methods)(x)
    else:
        check(methods, x)


def test_promotion_of_every_pair():
    dtypes = [*(x.dtype for x in SAMPLES), np.dtype(np.int32), np.dtype(np.complex64)]
    operands = [*(np.ones(2, dtype) for dtype in dtypes), np.float32(1), np.array(1.0), 1.0, 1j]

    def results(*xs):
        return [a * b for a, b in itertools.product([*xs, 2, 2.0, True], xs)]

    assert_same(ad.compile(results)(*operands), results(*operands))


def test_python_floats_give_way_until_numpy_touches_them():
    def f(x, s):
        return x * s, x * (2 * s + 1), x * np.sin(s), (s > 0) + (s > 1), -s

    x = np.float32([1, 2])
    results = ad.compile(f)(x, 1.5)
    assert_same(results, f(x, 1.5))
    assert [type(y) for y in results[3:]] == [int, float]


def test_comparisons_across_integer_types():
    def f(small, signed, unsigned):
        return small < 300, small == -129, signed[:, None] < unsigned, unsigned > -1

    args = SAMPLES[1], SAMPLES[3], SAMPLES[4]
    assert_same(ad.compile(f)(*args), f(*args))


def test_python_integer_out_of_range_is_refused():
    with pytest.raises(OverflowError):
        ad.compile(lambda x: x + 300)(np.int8([1]))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_keeps_its_dtype_and_sums_in_single(dtype):
    x = np.full(3000, 0.5, dtype)
    value, (_, gradient) = ad.withgradient(lambda x, s: np.sum(np.sin(x) * s), x, dtype(1))
    assert value.dtype == gradient.dtype == dtype
    np.testing.assert_allclose([float(value), float(gradient)], 3000 * np.sin(0.5), TOLERANCES[2])


def test_out_and_where():
    def f(x, y):
        target = np.ones((2, 3))
        returned = np.multiply(x, y, out=target, where=x > 0)
        np.add(y, 1, y)
        return target, returned is target, y, np.sum(target, 0, None, x), x

    check(f, wave(3), wave(3, phase=1))


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: np.arange(3).__iadd__(x), TypeError),
        (lambda x: x.__iadd__(np.ones((2, 3))), ValueError),
        (lambda x: x.astype(int) ** -np.arange(3), ValueError),
    ],
)
def test_mistakes_raise_as_in_numpy(f, error):
    for version in (f, ad.compile(f)):
        with pytest.raises(error):
            version(wave(3))


def test_a_squared_mask_has_numpys_dtype():
    mask = np.array([True, False])
    assert ad.compile(lambda m: m**2)(mask).dtype == (mask**2).dtype
