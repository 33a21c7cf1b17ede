"""Ways of writing that are common in published packages."""

import copy
import functools
import importlib
import operator
import sys
import textwrap
from importlib.machinery import EXTENSION_SUFFIXES

import numpy as np
import pytest
import scipy.linalg

import autodiff as ad
from tests.support.references import assert_gradients, assert_same, wave
from tests.support.rules import check_rule, interpreted
from tracer.frontend.registry import name_of

V, M = wave(3), wave(3, 3) + 2 * np.eye(3)


class Tagged(np.ndarray):
    """As in NumPy's guide to subclassing."""

    unit = "m"

    def __new__(cls, values, gain=1.0):
        new = np.asarray(values).view(cls)
        new.gain = gain
        return new

    def __array_finalize__(self, source):
        self.gain = getattr(source, "gain", -1.0)

    @property
    def amplified(self):
        return np.asarray(self) * self.gain

    @classmethod
    def of_squares(cls, x):
        return cls(x**2, x[0])


class Sampled(np.ndarray):
    """Arithmetic gives plain arrays."""

    def __array_wrap__(self, array, context=None, return_scalar=False):
        return 2 * np.array(array)

    def __getitem__(self, key):
        return np.array(super().__getitem__(key)) + 1


class Spin(np.ndarray):
    """Made on a buffer, with operators of its own."""

    def __new__(cls, values):
        values = np.array(values, dtype=float)
        return super().__new__(cls, values.shape, float, values)

    def __init__(self, values):
        self.length = np.linalg.norm(values)

    def __mul__(self, other):
        return Spin(np.cross(np.asarray(self), np.asarray(other)))

    def __rmul__(self, other):
        return np.ndarray.__mul__(self, other) + 5

    def sum(self):
        return super().sum() - 1


class Dispatching(np.ndarray):
    def __array_ufunc__(self, *args, **kwargs):
        return NotImplemented


def described(y):
    if isinstance(y, (tuple, list)):
        return [described(item) for item in y]
    return type(y).__name__, isinstance(y, Tagged), np.asarray(y), getattr(y, "gain", None)


def updated(t):
    whole, t[0] = t, 3.0
    t += t[::-1].copy()
    return t is whole, whole


TAGGED_USES = {
    "operators": lambda t: (t + 1, 2 / t, -t, M @ t, t * t[0], t > 0, np.asarray(t) - t),
    "ufuncs": lambda t: (np.sin(t), np.add.reduce(t), np.modf(t), np.maximum(M, t)),
    "items": lambda t: (t[0], t[0, 1], t[[0, 2]], t[...], list(t), M[0, np.argmax(t[0])]),
    "methods": lambda t: (t.T, t.real, t.copy(), t.sum(), t.mean(0), t.ravel(), t.view(), t.dot(V)),
    "conversions": lambda t: (np.array(t), np.asanyarray(t), t.view(np.ndarray), t.astype(complex)),
    "functions that keep it": lambda t: (np.diff(t), np.zeros_like(t), np.linalg.inv(t)),
    "functions that drop it": lambda t: (np.vstack([t, t]), np.where(t > 0, t, 0), np.outer(t, t)),
    "members": lambda t: (
        t.amplified,
        t.of_squares(t[0]).amplified,
        t.unit == "m",
        isinstance(t, Tagged),
    ),
    "copies": lambda t: (copy.copy(t), copy.deepcopy(t), t.view(Sampled)),
    "writes": updated,
}


@pytest.mark.parametrize("use", TAGGED_USES.values(), ids=TAGGED_USES)
def test_results_have_the_class_and_attributes_that_numpy_gives_them(use):
    def f(m, gain):
        return described(use(Tagged(m + 0, gain)))

    assert_same(interpreted(f, M, 2.0)(M, 2.0), f(M, 2.0))


def carried(v):
    t = Tagged(V, 0.5)
    for _ in range(30):
        t = np.sin(t) + v if t[0] > 0 else Tagged(t * v, t.gain + v[1])
    return np.sum(t.amplified)


def aliased(v):
    spin = np.ndarray.__new__(Tagged, (3,), float, w := v * 2)
    w[0] = v[1] ** 2
    return spin.amplified


CONSTANT = M.view(Sampled)
SUBCLASS_USES = {
    "own wrap and items": lambda v: (v.view(Sampled) * v, v.view(Sampled)[1:], CONSTANT * v),
    "own items in a loop": lambda v: sum(v.view(Sampled)),
    "own operators": lambda v: described((Spin(v) * V[::-1], 2 * Spin(v), Spin(v).sum())),
    "reflected first": lambda v: described((v * Spin(v), V * Spin(v), v * Spin(V))),
    "initialiser": lambda v: Spin(v).length,
    "a buffer is shared": aliased,
    "a loss": lambda v: float(np.sum(Tagged(v) ** 2)),
}


@pytest.mark.parametrize("f", SUBCLASS_USES.values(), ids=SUBCLASS_USES)
def test_subclasses_of_ndarray_are_differentiated(f):
    check_rule(f, V, order=1)


def check_compiled(f, *points):
    compiled = ad.compile(ad.value_and_grad(f))
    for x in points:
        value, gradient = compiled(x)
        assert value == pytest.approx(f(x.copy()))
        assert_gradients([gradient], f, [x])


def test_a_loop_and_a_branch_carry_an_instance():
    check_compiled(carried, V)
    assert ad.code_hlo(carried, V).count("stablehlo.sine") < 4


def test_an_instance_that_is_returned_or_kept_becomes_real():
    kept = []

    def f(v):
        kept.append(Tagged(2 * v, v[0]))
        return np.sum(kept[0] ** 2)

    assert_same(ad.gradient(f, V)[0], 8 * V)
    for t in (kept[0], ad.compile(lambda v: Tagged(2 * v, v[0]))(V)):
        assert type(t) is Tagged
        assert_same(t.amplified, 2 * V * V[0])


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (lambda v: v.view(Dispatching), "cannot become a `Dispatching`"),
        (lambda v: v.view(np.ma.MaskedArray), "cannot become a `MaskedArray`"),
        (lambda v: np.sum(Spin(v)), "would call the class's own `sum`"),
        (lambda v: np.diff(v.view(Sampled)), "would call the class's own `__getitem__`"),
        (lambda v: np.trace(np.diag(v).view(Sampled)), "own `__array_wrap__` on its way"),
        (lambda v: operator.setitem(v.view(Sampled), slice(1), 0), "own `__getitem__`"),
        (lambda v: np.ndarray.__new__(Tagged, (2,), float, v), "a traced buffer must"),
        (lambda v: np.add(v, 1, out=Tagged(np.zeros(3))), "stored into a plain ndarray"),
    ],
)
def test_what_a_subclass_would_do_differently_is_refused(f, cause):
    with pytest.raises(ad.TracingError, match=rf"test_package_idioms.py:\d+: .*{cause}"):
        ad.pullback(f, V)


def test_plain_code_cannot_skip_an_initialiser_or_a_reflected_operator():
    with ad.with_config(auto_trace=False):
        with pytest.raises(ad.TracingError, match=r"would skip `Spin\.__init__`"):
            ad.pullback(lambda v: v.view(Spin), V)
        with pytest.raises(ad.TracingError, match="has `__rmul__`"):
            ad.pullback(lambda v: V * (v + V.view(Spin)), V)


def test_a_branch_computes_with_a_constant_instance():
    t = Tagged(V, 3.0)
    check_compiled(lambda v: (-t / 2)[1:].amplified @ v[1:] if v[0] > 0 else v @ v, V, -V)


def correlation(v, kind="counter"):  # noqa: RET503
    if kind == "counter":
        if v[0] < 1:
            return v @ v
        if v[0] == 1:
            return v[1]
    elif kind == "parallel":
        return v[2]


def test_an_inner_chain_may_fall_off_the_end_of_its_function():
    check_compiled(correlation, V)
    with pytest.raises(ad.TracingError, match="no case of this `if`"):
        ad.compile(correlation)(V + 1)
    with pytest.warns(ad.PerformanceWarning):
        assert ad.withgradient(lambda v: (v[0], correlation(v)), V + 1).val[1] is None


class Beam:
    def __init__(self, field):
        self.field, self.options = field, {"steps": 0.0}


def propagated(beam, z):
    result = copy.copy(beam)
    result.options = dict(beam.options)
    if z <= 0:
        return beam
    result.field = np.cos(z * beam.field)
    result.options["steps"] += z
    return result


def test_a_branch_may_both_change_an_object_and_choose_it():
    def f(v):
        first = Beam(v**2)
        second = propagated(first, v[0])
        return np.sum(first.field + 2 * second.field) * (1 + second.options["steps"])

    def swapped(v):
        a, b = Beam(v), Beam(2 * v)
        if v[0] > 0:
            a.field, chosen = v**3, a
        else:
            a.field, b.field, chosen = v**4, v**2, b
        return np.sum(chosen.field + 3 * a.field + 5 * b.field)

    check_compiled(f, V, -V)
    check_compiled(swapped, V, -V)


@pytest.mark.parametrize("changed", [0, 1])
def test_a_later_change_to_either_name_of_that_object_is_not_missed(changed):
    def f(v):
        a, b = Beam(v), Beam(2 * v)
        if v[0] > 0:
            a.field, chosen = v**3, a
        else:
            chosen = b
        (a, chosen)[changed].field = 7 * v
        return np.sum(a.field + 2 * chosen.field)

    with pytest.raises(ad.TracingError, match="would miss the change"):
        ad.compile(f)(V)


def as_vector(x):
    try:
        return float(x) * np.ones(3)
    except TypeError:
        return x


def count_of(x):
    try:
        return len(x)
    except TypeError:
        return 1


def test_a_branch_may_tell_numbers_from_arrays_by_trying():
    def f(v):
        if v[0] > 0:
            assert v[1] > 0
            return as_vector(v) @ as_vector(v[0]) * count_of(v[0]) / count_of(v)
        return v[2]

    check_compiled(f, V, -V)


def test_a_mask_may_have_no_axes():
    def f(v):
        x, y = np.asarray(v[0]), np.zeros(())
        is_positive = x > 0
        y[is_positive] = np.sqrt(x[is_positive])
        y[~is_positive] += v[1][~is_positive] ** 2
        return y + np.sum(v[is_positive] ** 2)

    check_compiled(f, V, -V)


def test_a_message_with_numeric_fields_may_be_made_before_it_is_raised():
    def f(v):
        if v[0] < 0:
            message = "100%% of %.3g" % v[0]  # noqa: UP031
            raise ValueError(message)
        return v @ v

    check_compiled(f, V)
    with pytest.raises(ValueError, match="100% of "):
        ad.compile(f)(-V)


PACKAGE = """
    import functools
    import numpy as np

    def clipped(x):
        notes = []
        if x > 0.5:
            notes.append(x)
            print("clipped")
            if "has_warned" not in globals():
                globals()["has_warned"] = True
            x = 0.5
        return x * x + len(notes)

    def total(v):
        add = np.sum
        if np.isnan(v).any():
            add = np.nansum
        return add(v**2)

    def first_method(x):
        methods = []
        if x > 0:
            methods.append("turbulent")
            methods.append("rough")
        return len(methods[0]) * x

    def noisy(x):
        return clipped(x + 0 * np.random.normal())

    @functools.lru_cache
    def weights(n):
        return np.arange(n) + 1.0

    def weighted(v):
        return weights(len(v)) @ v if v[0] > 0 else v[1]
"""
WITH_COMPILED_CODE = """
    import operator
    import numpy as np

    class Model:
        def __init__(self, scale):
            self.scale = np.asarray(scale)

    class Positive:
        def __contains__(self, x):
            return not np.isnan(x) and operator.gt(x, 0)

    class Line(Model):
        pass

    names = {"Model": Model}
    exec("def __init__(self, scale): Model.__init__(self, scale)", names)
    Line.__init__ = names["__init__"]
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(name, source, *other_files):
        (folder := tmp_path / "site-packages" / name).mkdir(parents=True)
        (folder / "__init__.py").write_text(textwrap.dedent(source))
        for file in other_files:
            (folder / file).touch()
        monkeypatch.syspath_prepend(folder.parent)
        monkeypatch.setitem(sys.modules, name, None)  # so that it is removed afterwards
        del sys.modules[name]
        return importlib.import_module(name)

    return install


def test_a_packages_branch_that_cannot_be_compiled_fails_only_if_it_is_taken(install, capsys):
    clipped = install("optics", PACKAGE).clipped
    compiled = ad.compile(ad.grad(clipped))
    assert compiled(0.25) == 0.5
    for refused in (compiled, functools.partial(ad.export, clipped)):
        with pytest.raises(ad.TracingError, match="cannot be compiled: it calls `globals`"):
            refused(0.75)
    assert "clipped" not in capsys.readouterr().out
    with pytest.warns(ad.PerformanceWarning):
        assert ad.gradient(clipped, 0.75) == (0.0,)


def test_so_does_one_that_cannot_be_merged(install):
    package = install("learning", PACKAGE)
    total = package.total
    check_compiled(total, V)
    with pytest.raises(ad.TracingError, match=r"idioms.py:\d+: the branch at .* `add` is a"):
        ad.compile(lambda v: total(v))(V * np.nan)
    with pytest.raises(ad.TracingError, match="is needed, but cannot be compiled"):
        ad.compile(package.first_method)(1.0)


def test_no_branch_is_left_out_where_each_call_can_be_traced_anew(install):
    with pytest.warns(ad.PerformanceWarning):
        assert ad.compile(install("sampling", PACKAGE).noisy)(0.75) == 1.25


def test_a_branch_may_call_a_packages_memoised_function(install):
    package = install("spheres", PACKAGE)
    check_compiled(package.weighted, V, -V)
    assert type(package.weights(3)) is np.ndarray


def test_a_librarys_class_may_have_a_generated_constructor(install):
    package = install("models", WITH_COMPILED_CODE, f"_core{EXTENSION_SUFFIXES[-1]}")
    check_compiled(lambda v: np.sum(package.Line(v).scale ** 2), V)


def test_a_librarys_class_may_test_for_membership(install):
    allowed = install("checks", WITH_COMPILED_CODE, f"_core{EXTENSION_SUFFIXES[-1]}").Positive()
    check_compiled(lambda v: v @ v if v[0] in allowed else v[1], V, -V)


def test_float_keeps_the_derivative_in_a_package_that_imports_only_ufuncs(install):
    source = "from numpy import sqrt\ndef root(x):\n    return sqrt(float(x))"
    root = install("fitting", source).root
    assert ad.gradient(lambda x: 4 * root(x), 4.0) == (1.0,)


def test_code_may_ask_for_the_array_itself():
    check_compiled(lambda v: np.sum(v.__array__() ** 2 * v.__array__(float, copy=True)), V)


def test_a_list_of_floats_takes_a_traced_index():
    slopes = [0.5, -2.0, 3]
    check_compiled(lambda v: slopes[np.argmax(v)] * v[0], V, -V)


def test_a_branch_may_add_to_the_diagonal_of_a_plain_ndarray():
    def f(v):
        gram = M.T @ M
        if v[0] > 0:
            gram.flat[::4] += v[1]
        return np.linalg.det(gram)

    check_compiled(f, V, -V)


def test_a_store_into_an_ndarray_that_a_branch_makes_does_not_restart_it_for_ever():
    def shifted(a, x):
        a += x
        return np.sum(a**2)

    with pytest.warns(ad.PerformanceWarning, match="an ndarray that it makes"):
        gradient = ad.gradient(lambda v: shifted(M @ V, v) if v[0] > 0 else v[1], V)
    assert_same(gradient, (2 * (M @ V + V),))


def test_compiled_functions_go_by_their_own_names():
    with pytest.raises(ad.TracingError, match=r"`dgetrf` is compiled"):
        ad.pullback(lambda m: scipy.linalg.lapack.dgetrf(m), M)
    record = type("Record", (), {"__module__": "optics._core"})
    record.__name__, record.__qualname__ = "c2c", "pybind11_detail_function_record_v1.c2c"
    assert name_of(record) == "optics.c2c"


def test_a_function_with_no_rule_does_not_hide_what_failed_in_it():
    with pytest.raises(ad.TracingError, match=r"`ndarray\.tobytes` is not supported"):
        ad.pullback(lambda v: np.pad(v, 1, lambda row, *_: row.tobytes()), V)
    with pytest.raises(ad.TracingError, match=r"not supported on traced values\. In its Python, "):
        ad.pullback(lambda m: scipy.linalg.qr(m, mode="raw"), M)
