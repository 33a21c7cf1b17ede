"""Transforms, filters and resampling in `scipy.fft`, `signal`, `ndimage` and `integrate`."""

import itertools
import warnings

import numpy as np
import pytest
from scipy import fft, fftpack, integrate, ndimage, signal

import autodiff as ad
from lowering.runtime.calls import record_call
from lowering.runtime.signature import Arguments
from tests.support.references import assert_same, check, wave
from tests.support.rules import check_rule, implementations_reached, interpreted, registered_by

X, LONG, IMAGE, KERNEL = wave(7), wave(20), wave(4, 5), wave(2, 3, phase=1)
WAVES, CUBE = wave(4, 5, dtype=complex), wave(4, 2, 5)
B, A = np.array([0.4, -0.3]), np.array([1.5, 0.4, 0.2])
SOS = signal.butter(3, 0.3, output="sos")
POINTS, TIMES = 4 * wave(2, 6, phase=2) + 1.5, np.cumsum(1.2 + wave(7, phase=1))
LABELS = np.arange(20).reshape(4, 5) % 3
MODES = ["constant", "nearest", "mirror", "reflect", "wrap", "grid-wrap", "grid-constant"]
FOURIER = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
TRIGONOMETRIC = ["dct", "idct", "dst", "idst"]
PACKAGES = ["fft", "signal", "ndimage", "sampled_integrals"]


def case(function, *args, **options):
    """Floats and arrays of them are traced, whether they are given by position or by name."""
    given = dict(enumerate(args)) | options
    traced = [key for key, x in given.items() if isinstance(x, (float, np.ndarray))]
    traced = [key for key in traced if np.asarray(given[key]).dtype.kind in "fc"]

    def f(*values):
        now = given | dict(zip(traced, values, strict=True))
        return function(*[now[i] for i in range(len(args))], **{key: now[key] for key in options})

    return pytest.param(f, [given[key] for key in traced], id=function.__name__)


def with_sections(function):
    """The fourth column must stay one."""

    def sections(free, *args, **options):
        return function(np.insert(free, 3, 1.0, axis=1), *args, **options)

    return sections


FREE = np.delete(signal.butter(4, 0.3, output="sos"), 3, axis=1)

# One of these for each piece of arithmetic; the others differ in their arguments.
DIFFERENTIATED = [
    case(fft.dct, X, 4, norm="ortho"),
    case(fft.hfft2, WAVES, (3, 6)),
    case(signal.convolve2d, IMAGE, wave(4, 3), "same", fillvalue=0.3),
    case(signal.fftconvolve, IMAGE, KERNEL, "valid"),
    case(signal.lfilter, B, A, KERNEL, 1, wave(1, 2)),
    case(with_sections(signal.sosfilt), FREE, X[:3]),
    case(signal.upfirdn, X, X[:4], 2, 3, cval=0.2),
    case(signal.welch, LONG, 2.0, wave(6) + 2, noverlap=2),
    case(signal.istft, WAVES, 2.0, scaling="psd"),
    case(signal.butter, 2, 0.3, "high"),
    case(ndimage.gaussian_filter1d, X, 0.8, order=1, mode="constant", cval=0.3),
    case(ndimage.map_coordinates, X, POINTS[:1], mode="grid-constant", cval=0.3),
    case(ndimage.median_filter, X, 3),
    case(integrate.simpson, X[:6], TIMES[:6]),
]

OTHERS = [
    *(case(getattr(fft, name), IMAGE, 7, 0, "ortho", workers=1) for name in FOURIER),
    *(case(getattr(fft, f"{name}2"), CUBE, norm="forward") for name in FOURIER),
    *(case(getattr(fft, f"{name}n"), CUBE, (3, 6), (2, 0)) for name in FOURIER),
    *(case(getattr(fft, name), X, i, norm="ortho") for i, name in enumerate(TRIGONOMETRIC, 1)),
    *(case(getattr(fft, f"{name}n"), IMAGE, 3, 6, 0, orthogonalize=True) for name in TRIGONOMETRIC),
    *(case(function, IMAGE, 1) for function in (fft.fftshift, fft.ifftshift)),
    *(case(function, 5, 0.3) for function in (fft.fftfreq, fft.rfftfreq)),
    *(case(getattr(fftpack, name), IMAGE, 6, 0) for name in FOURIER[:4]),
    *(case(getattr(fftpack, name), IMAGE, (3, 6)) for name in ("fft2", "ifft2", "fftn", "ifftn")),
    *(case(getattr(fftpack, name + n), X) for name in TRIGONOMETRIC for n in ("", "n")),
    case(fftpack.diff, LONG, 3, 5.0),
    case(signal.convolve, X[:4], LONG, "same"),
    case(signal.correlate, WAVES, WAVES[:3, :4], method="direct"),
    case(signal.oaconvolve, IMAGE, X[None], "same", axes=1),
    case(signal.correlate2d, IMAGE, KERNEL, "same", "symm"),
    case(signal.lfilter, X, 2.0, IMAGE, 0, wave(6, 5)),
    case(signal.lfilter_zi, B, A),
    case(signal.filtfilt, B, A, X, padlen=2),
    case(signal.filtfilt, B, A, X, method="gust"),
    case(with_sections(signal.sosfilt), FREE, IMAGE, 0, wave(2, 2, 5)),
    case(signal.sosfilt_zi, SOS),
    case(with_sections(signal.sosfiltfilt), FREE, LONG),
    case(signal.detrend, IMAGE, bp=[2]),
    case(signal.hilbert, IMAGE, 6, 0),
    case(signal.savgol_filter, X, 5, 2, 1, 0.5),
    case(signal.medfilt, X),
    case(signal.medfilt2d, IMAGE, (3, 1)),
    case(signal.resample, IMAGE, 7, TIMES[:4], window="hann"),
    case(signal.resample, WAVES, 4, axis=1),
    case(signal.resample_poly, X, 3, 2, padtype="line"),
    case(signal.decimate, LONG, 3, 2),
    case(signal.decimate, LONG, 3, ftype="fir", zero_phase=False),
    case(signal.csd, LONG, X, nperseg=6, average="median", detrend="linear"),
    case(signal.periodogram, WAVES, nfft=7, return_onesided=False, scaling="spectrum", axis=0),
    case(signal.coherence, LONG, LONG**2, nperseg=6),
    case(signal.spectrogram, LONG, 3.0, nperseg=8),
    case(signal.stft, LONG, nperseg=7, boundary="odd", scaling="psd"),
    case(signal.freqz, B, A, 5, include_nyquist=True),
    case(signal.freqz, B, A, X, fs=3.0),
    case(with_sections(signal.freqz_sos), FREE, 4),
    case(with_sections(signal.sosfreqz), FREE, 4, True),
    case(signal.butter, 3, 20.0, fs=100.0, output="sos"),
    case(signal.iirfilter, 1, np.array([0.2, 0.5]), 1, 30, "stop", ftype="ellip"),
    case(ndimage.convolve, IMAGE, KERNEL, mode="constant", cval=0.3, origin=(-1, 1)),
    case(ndimage.correlate, CUBE, KERNEL, axes=(0, 2)),
    case(ndimage.convolve1d, IMAGE, wave(12), 0, mode="mirror"),
    case(ndimage.correlate1d, WAVES, WAVES[0], mode="wrap", origin=1),
    case(ndimage.gaussian_filter, IMAGE, np.array([0.7, 1.4]), (0, 2), radius=2),
    case(ndimage.gaussian_laplace, IMAGE, (1,), axes=(1,), truncate=2),
    case(ndimage.gaussian_gradient_magnitude, IMAGE, 1, mode="nearest"),
    case(ndimage.uniform_filter, IMAGE, (2, 3), mode=["wrap", "mirror"]),
    case(ndimage.uniform_filter1d, X, 4, origin=1),
    *(case(function, IMAGE) for function in (ndimage.laplace, ndimage.sobel, ndimage.prewitt)),
    *(case(f, X, 4) for f in (ndimage.maximum_filter1d, ndimage.minimum_filter1d)),
    case(ndimage.maximum_filter, IMAGE, (2, 3)),
    case(ndimage.minimum_filter, IMAGE, footprint=np.tri(2, dtype=bool)),
    case(ndimage.rank_filter, X, -2, 4, mode="constant", cval=0.1),
    case(ndimage.percentile_filter, X, 30, size=5),
    case(ndimage.grey_dilation, IMAGE, structure=KERNEL),
    case(ndimage.grey_erosion, X, 2),
    case(ndimage.spline_filter, IMAGE, 5, mode="reflect"),
    case(ndimage.spline_filter1d, wave(130), 4),
    case(ndimage.map_coordinates, IMAGE, POINTS, order=1, mode="mirror"),
    case(ndimage.shift, X, 1.3, mode="nearest"),
    case(ndimage.zoom, IMAGE, (2, 1), mode="grid-wrap", grid_mode=True),
    case(ndimage.rotate, CUBE, 100.0, (2, 0), False, order=1),
    case(ndimage.rotate, IMAGE, 90),
    case(ndimage.affine_transform, IMAGE, KERNEL, output_shape=(2, 3), order=2, mode="wrap"),
    case(ndimage.affine_transform, X, B[:1], 0.23, order=0),
    case(ndimage.fourier_shift, WAVES, B, 8),
    *(case(f, X, 0.8) for f in (ndimage.fourier_gaussian, ndimage.fourier_uniform)),
    case(ndimage.center_of_mass, IMAGE + 1),
    case(ndimage.center_of_mass, IMAGE + 1, LABELS, [2, 1]),
    *(case(f, IMAGE, LABELS) for f in (ndimage.sum, ndimage.sum_labels, ndimage.variance)),
    *(case(f, IMAGE, LABELS, [2, 0]) for f in (ndimage.mean, ndimage.standard_deviation)),
    case(signal.sawtooth, X),
    case(integrate.trapezoid, IMAGE, TIMES[:4], axis=0),
    case(integrate.cumulative_trapezoid, X, TIMES, initial=0),
    case(integrate.simpson, IMAGE, dx=0.3),
    case(integrate.cumulative_simpson, IMAGE, x=TIMES[:4], axis=0, initial=0.5),
    case(integrate.romb, IMAGE, 0.3),
    case(integrate.fixed_quad, np.sin, 0.2, 1.5, n=3),
]


def assert_value(f, args):
    with warnings.catch_warnings(action="ignore"):
        assert_same(interpreted(f, *args)(*args), f(*args))


@pytest.mark.breadth
@pytest.mark.parametrize(("f", "args"), DIFFERENTIATED)
def test_derivatives(f, args):
    check_rule(f, *args, order=1)


@pytest.mark.breadth
def test_the_values_of_all_that_is_registered():
    with implementations_reached() as reached:
        for row in OTHERS:
            assert_value(*row.values)
        for f, args in (row.values for row in DIFFERENTIATED):
            record_call(f, Arguments(args, {}))
    registered = registered_by(tuple(f"tracer.frontend.scipy.{name}" for name in PACKAGES))
    assert [function for function, x in registered.items() if x not in reached] == []


@pytest.mark.exhaustive
@pytest.mark.parametrize(("f", "args"), DIFFERENTIATED + OTHERS)
def test_second_derivatives(f, args):
    check_rule(f, *args, step=1e-6)


def sweep():
    product = itertools.product
    for name, type, norm, flag in product(
        TRIGONOMETRIC, range(1, 5), (None, "ortho", "forward"), (True, False)
    ):
        yield case(getattr(fft, name), X, type, norm=norm, orthogonalize=flag)
    for mode, order, n in product(MODES, range(6), (1, 2, 5, 130)):
        points = np.arange(-2 * n - 15, 2 * n + 15, 0.25)[None]
        yield case(ndimage.map_coordinates, wave(n), points, order=order, mode=mode, cval=0.3)
    for mode, sigma in product(MODES, (0.0, 0.6, 4.0)):
        yield case(ndimage.gaussian_filter, IMAGE, sigma, (1, 2), mode=mode, cval=0.3)
    for mode, pair in product(("full", "same", "valid"), ((IMAGE, KERNEL), (KERNEL, WAVES))):
        for function in (signal.convolve, signal.correlate):
            yield from (case(function, *pair, mode, method) for method in ("direct", "fft"))
        for function in (signal.convolve2d, signal.correlate2d):
            yield from (case(function, *pair, mode, edge) for edge in ("fill", "wrap", "symm"))
    for mode in ("wrap", "edge", "smooth", "symmetric", "reflect", "antisymmetric", "antireflect"):
        yield case(signal.upfirdn, LONG, X[:4], 2, 3, mode=mode)
    bands = (
        ("low", 0.1),
        ("low", 0.8),
        ("high", 0.3),
        ("band", B**2),
        ("stop", np.array([0.2, 0.7])),
    )
    for n, (band, edges), family in product((1, 2, 5), bands, ("butter", "cheby2")):
        for output in ("ba", "sos"):
            edges = np.sort(edges) if np.ndim(edges) else edges
            yield case(signal.iirfilter, n, edges, None, 30, band, False, family, output)
    for n, m in product((4, 5), range(1, 8)):
        yield case(signal.resample, wave(n, dtype=complex), m)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("f", "args"), list(sweep()))
def test_all_modes(f, args):
    assert_value(f, args)


@pytest.mark.parametrize(
    ("f", "args"),
    [
        case(fft.dst, X.astype(np.float32)),
        case(signal.stft, LONG.astype(np.float32), nperseg=8),
        case(ndimage.shift, X.astype(np.float32), 0.4, order=1),
        case(ndimage.laplace, IMAGE, np.float32),
        pytest.param(lambda x: ndimage.zoom(x, 2), [(100 * X + 100).astype(np.uint8)], id="uint8"),
    ],
)
def test_types(f, args):
    assert_value(f, args)


def test_integrals_of_single_precision_have_scipys_dtype():
    def f(y, x):
        return integrate.simpson(y, x=x), integrate.cumulative_simpson(y, dx=0.3)

    args = np.float32(X[:6]), np.float32(TIMES[:6])
    assert_same(interpreted(f, *args)(*args), f(*args), 1e-6)


def test_compiled():
    def f(image, a, sigma):
        rows = signal.lfilter(B, a, signal.convolve2d(image, wave(4, 3), "same"))
        blurred = ndimage.gaussian_filter1d(rows, sigma)
        return fft.dct(ndimage.map_coordinates(blurred, POINTS, mode="nearest"))

    check(f, IMAGE, A, 0.8)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: signal.filtfilt(B, A, x),
        lambda x: signal.sosfilt(SOS, x),
        lambda x: signal.istft(signal.stft(x, nperseg=8)[2]),
    ],
)
def test_the_program_does_not_grow_with_the_signal(f):
    short, long = (record_call(f, Arguments((wave(n),), {})).region for n in (40, 400))
    assert len(list(short.walk())) == len(list(long.walk()))


def test_traced_sections_of_odd_order_are_padded_less():
    assert_value(signal.sosfiltfilt, [SOS, LONG[:14]])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: ndimage.convolve(x, np.eye(3)),
        lambda x: ndimage.convolve(x, np.tri(5)),
        lambda x: signal.convolve2d(x, wave(17, 16), "same"),
    ],
)
def test_a_nan_spreads_no_further_than_in_scipy(f):
    image = wave(24, 24)
    run = interpreted(f, image)
    assert_same(run(image), f(image))
    image[2, 3] = np.nan
    assert_same(run(image), f(image))


def test_linear_interpolation_has_the_inner_slope_at_both_ends():
    slopes = ad.grad(lambda at: ndimage.map_coordinates(X, at, order=1).sum())
    ends = np.array([[0.0, 6.0]])
    assert_same(interpreted(slopes, ends)(ends), np.diff(X)[None, [0, -1]])


def test_a_flat_image_has_a_finite_gradient():
    slopes = ad.grad(lambda x: ndimage.gaussian_gradient_magnitude(x, 1).sum())
    assert not interpreted(slopes, X)(0 * X).any()


def test_output_is_written_and_returned():
    def f(x):
        out = np.zeros((2, 7))
        row = out[1]
        assert ndimage.uniform_filter(x, output=row) is row
        ndimage.laplace(x, x)
        return out, x + 0

    assert_same(interpreted(f, X)(X.copy()), f(X.copy()))


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: fft.fftn(x, axes=(0, 0)), ValueError),
        (lambda x: signal.convolve(x[None], x[:, None], "valid"), ValueError),
        (lambda x: signal.filtfilt(B, A, x), ValueError),
        (lambda x: signal.sosfilt(x[None, :6], x), ValueError),
        (lambda x: signal.butter(2, x[0] + 1), ValueError),
        (lambda x: ndimage.laplace(x, mode="even"), RuntimeError),
        (lambda x: ndimage.convolve1d(x, B, origin=2), ValueError),
        (lambda x: integrate.cumulative_simpson(x, x=x), ValueError),
    ],
)
def test_bad_input_raises_as_in_scipy(f, error):
    for run in (f, lambda x: interpreted(f, x)(x)):
        with pytest.raises(error):
            run(X)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: ndimage.rotate(IMAGE, x[0]),
        lambda x: ndimage.gaussian_filter(LABELS, x[0]),
        lambda x: signal.sepfir2d(IMAGE, x, x),
    ],
)
def test_refusals(f):
    with pytest.raises(ad.TracingError):
        interpreted(f, X)
