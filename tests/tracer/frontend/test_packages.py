"""A library's Python is traced, wherever it is installed and whatever else it ships."""

import collections
import functools
import importlib
import math
import subprocess
import sys
import warnings
from importlib.machinery import EXTENSION_SUFFIXES

import numpy as np
import pytest
import scipy.linalg.lapack
import scipy.optimize

import autodiff as ad
from tests.support.references import assert_gradients, assert_same, wave

X = wave(3) + 2
WITH_NUMPY = """
import numpy as np
from numpy import asarray, zeros

class Model:
    def __init__(self, x):
        self.x = asarray(x, dtype=float)

    def __call__(self, steps):
        out = zeros(steps)
        for i in range(steps):
            out[i] = np.array([self.x[0] * i, self.x[1]]) @ self.x[1:] if self.x[2] > 0 else 0
        return out

def f(x):
    return Model(x)(5).sum()
"""
WITH_MATH = """
from math import log, sqrt

def f(x):
    return log(x[0]) * sqrt(max(x[1], x[2]))
"""
PACKAGES = {
    "pure": (WITH_NUMPY, False),
    "compiled": (WITH_NUMPY, True),
    "math_only": (WITH_MATH, False),
    "math_and_compiled": (WITH_MATH, True),
}


def check_in_every_mode(f, x=X):
    eager = ad.with_config(overlay_zygote_calls=False)(ad.value_and_grad(f))
    for run in (ad.value_and_grad(f), ad.compile(ad.value_and_grad(f)), eager):
        with warnings.catch_warnings(action="ignore" if run is eager else "error"):
            value, slope = run(x)
        assert value == pytest.approx(f(x), rel=1e-12)
        assert_gradients([slope], f, [x])


@pytest.fixture
def install(tmp_path, monkeypatch):
    names = []

    def write(name, source, is_compiled):
        (folder := tmp_path / "site-packages" / name).mkdir(parents=True)
        (folder / "__init__.py").write_text(source)
        if is_compiled:
            (folder / f"_core{EXTENSION_SUFFIXES[-1]}").touch()
        monkeypatch.syspath_prepend(folder.parent)
        names.append(name)
        return name

    yield write
    for name in names:
        sys.modules.pop(name, None)


@pytest.mark.parametrize("kind", PACKAGES)
def test_an_installed_package_is_traced(install, kind):
    package = importlib.import_module(install(f"package_{kind}", *PACKAGES[kind]))
    before = dict(vars(package))
    check_in_every_mode(lambda x: package.f(x) ** 2)
    assert all(vars(package)[name] is x for name, x in before.items())


@pytest.mark.parametrize("kind", PACKAGES)
def test_a_package_may_be_imported_during_the_trace(install, kind):
    name = install(f"late_{kind}", *PACKAGES[kind])

    def f(x):
        return importlib.import_module(name).f(x)

    assert_gradients(ad.gradient(f, X), f, [X])


def test_a_compiled_package_gets_real_arrays_when_nothing_is_traced(install):
    source = "import numpy as np\ndef size():\n    return memoryview(np.zeros(3)).nbytes"
    package = importlib.import_module(install("package_buffers", source, True))
    assert ad.compile(ad.grad(lambda x: x * package.size()))(1.0) == 24


def held_in_a_class():
    class Backend:
        array, sine = staticmethod(np.array), math.sin

    return lambda x: Backend.array([x[0], x[1] ** 2]).sum() * Backend.sine(x[0])


def held_in_a_dict():
    table = {"stack": np.array, "log": math.log}
    return lambda x: table["stack"]([x[0], table["log"](x[1])]).prod()


def held_in_defaults():
    def g(x, make=np.zeros, *, total=np.sum):
        y = make(2)
        y[:] = x[:2]
        return total([y[0] * y[1], x[2]])

    return lambda x: g(x)


def held_in_a_partial():
    make = functools.partial(np.array, dtype=float)
    return lambda x: make([x[0], x[1]]).prod()


@pytest.mark.parametrize(
    "make", [held_in_a_class, held_in_a_dict, held_in_defaults, held_in_a_partial]
)
def test_numpy_functions_are_found_wherever_they_are_held(make):
    check_in_every_mode(make())


def test_a_scalar_class_may_have_another_name():
    real = {"double": np.float64}
    assert ad.grad(lambda x: real["double"](x) * x)(3.0) == 6


def test_the_python_of_scipy_is_traced():
    check_in_every_mode(lambda x: scipy.optimize.rosen(x) + scipy.optimize.rosen_der(x) @ x)


def bump(t, width=1.0):
    return math.exp(-t * t / width) if t < 2 else 1.0 / t


def test_vectorize_is_one_loop():
    each = np.vectorize(bump, excluded={"width"})
    check_in_every_mode(lambda x: each(x[:, None] * x, width=x[0]).sum() + each(x[1]))
    assert ad.code_hlo(each, wave(500)).count("exponential") <= 2


def test_vectorize_refuses_to_truncate_a_traced_float():
    each = np.vectorize(lambda t: 0 if t < 0 else t)
    assert_same(ad.compile(each)(np.array([0.5, -1.0])), np.array([0.5, 0.0]))
    with pytest.raises(ad.TracingError, match="otypes"):
        ad.compile(each)(np.array([-1.0, 0.5]))


def test_numba_functions_are_traced_through_their_python():
    numba = pytest.importorskip("numba")
    square = numba.njit(lambda t: t * t)
    smooth = numba.vectorize(lambda a, b: a * b if a > b else b)

    @numba.njit
    def total(x):
        out = np.zeros(len(x))
        for i in numba.prange(len(x)):
            out[i] = square(x[i]) * i
        return out.sum()

    check_in_every_mode(lambda x: total(x) * total(X) + smooth(x, x[1] + 0.1).sum())


@pytest.mark.parametrize("mode", [lambda f: f, ad.compile])
@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda x: scipy.linalg.lapack.dgesv(np.diag(x), x)[2], "dgesv"),
        (lambda x: scipy.optimize.nnls(np.diag(x), x)[0], "scipy.optimize.nnls"),
        (lambda x: scipy.special.mathieu_a(1, x), "scipy.special.mathieu_a"),
    ],
)
def test_an_error_names_the_line_the_function_and_the_way_out(mode, call, name):
    with pytest.raises(ad.TracingError) as caught:
        mode(ad.grad(lambda x: call(x).sum()))(X)
    message = str(caught.value)
    assert message.startswith(f"{__file__}:{call.__code__.co_firstlineno}:")
    assert name in message and "custom_adjoint" in message and "host_call" in message


def test_a_warning_in_a_compiled_branch_is_given_when_that_runs():
    @ad.compile
    def f(x):
        if x < 0:
            warnings.warn("out of range", RuntimeWarning, stacklevel=1)
        return x

    with warnings.catch_warnings(action="error"):
        f(1.0)
    with pytest.warns(RuntimeWarning, match="out of range"):
        f(-1.0)


def test_importing_us_imports_no_library_that_has_rules():
    script = "import sys, autodiff; print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    unwanted = ("pandas", "xarray", "numba", "scipy.stats", "scipy.signal", "scipy.optimize")
    unwanted += ("tracer.frontend.scipy.special", "tracer.frontend.scipy.linalg")
    assert not [name for name in run.stdout.split() if name.startswith(unwanted)]


def test_a_named_tuple_of_new_arrays_is_a_sequence():
    pair = collections.namedtuple("Pair", "ones zeros")
    check_in_every_mode(lambda x: np.sum(np.stack(pair(np.ones(3), np.zeros(3))) * x**2))
