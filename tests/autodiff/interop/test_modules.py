"""`hlo_call`, `differentiate_hlo` and `export`, and the modules that they must refuse."""

import io
import random
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.mlir import ir

import autodiff as ad
from lowering import xla
from lowering.platforms import portable_text
from lowering.runtime.inspection import traced_region
from lowering.xla.modules import context
from lowering.xla.parsing import DEEPEST_NESTING
from tests.support.modules import SQUARES, function, plain_xla
from tests.support.references import assert_same, wave

X, ARGS = wave(3), (wave(3), np.int32(4), 1.5)


def reprinted(text, **options):
    with context():
        return ir.Module.parse(text).operation.get_asm(**options)


def bytecode(text):
    file = io.BytesIO()
    with context():
        ir.Module.parse(text).operation.write_bytecode(file)
    return file.getvalue()


FORMS = {
    "CRLF": lambda: ("// a comment\n" + SQUARES).replace("\n", "\r\n"),
    "CR": lambda: ("// a comment\n" + SQUARES).replace("\n", "\r"),
    "mark": lambda: "\ufeff" + SQUARES,
    "UTF-8 with a mark": lambda: SQUARES.encode("utf-8-sig"),
    "UTF-16": lambda: SQUARES.encode("utf-16"),
    "Latin-1 comment": lambda: ("// größe {{{\n" + SQUARES).encode("latin-1"),
    "generic, with locations": lambda: reprinted(
        SQUARES, print_generic_op_form=True, enable_debug_info=True
    ),
    "no wrapper": lambda: SQUARES.removeprefix("module {").removesuffix("}\n"),
    "another name": lambda: SQUARES.replace("@main", "private @forward"),
    "bytecode": lambda: bytecode(SQUARES),
    "artifact": lambda: xla.artifact(SQUARES),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_the_same(form, tmp_path):
    module, path = FORMS[form](), tmp_path / "module"
    path.write_bytes(module if isinstance(module, bytes) else module.encode())
    for given in (module, path):
        assert_same(ad.hlo_call(given, *ARGS), (1.5 * X * X,))


def test_a_file_is_read_again_once_it_changes(tmp_path):
    path = tmp_path / "module.mlir"
    for text, expected in ((SQUARES, X * X), (SQUARES.replace("multiply %x", "add %x"), X + X)):
        path.write_text(text)
        assert_same(ad.hlo_call(path, *ARGS), (1.5 * expected,))


def test_an_exported_function_takes_all_of_its_arguments():
    x, key = np.float32(X), jax.random.key(1)

    def f(params, unused, key):
        return jnp.sin(params["b"]) * params["a"] + jax.random.uniform(key)

    args = {"b": x, "a": 2 * x}, x, key
    module = jax.export.export(jax.jit(f), platforms=["cuda", "cpu"])(*args)
    assert_same(ad.to_host(ad.hlo_call(module, *args)), (np.asarray(f(*args)),))
    inputs = 2 * x, x, x, jax.random.key_data(key), np.ones(3, np.float32)
    assert_same(
        plain_xla(ad.differentiate_hlo(module))(*inputs), (np.sin(x), 2 * x * np.cos(x), 0 * x)
    )


def test_it_works_inside_every_transform(compiles):
    def f(x):
        return ad.hlo_call(SQUARES, x, 4, 1.5)[0]

    @ad.trace
    def repeated(x):
        for _ in range(3):
            x = f(x) + 0.1
        return x.sum()

    assert_same(ad.hessian(lambda x: f(x).sum(), X), 3 * np.eye(3))
    assert_same(ad.vmap(f)(wave(2, 3)), 1.5 * wave(2, 3) ** 2)
    assert_same(ad.to_host(ad.compile(f)(ad.to_device(X))), 1.5 * X * X)
    ad.testing.check_gradients(repeated, X)
    assert ad.code_hlo(repeated, X).count("stablehlo.while") == 1
    before = compiles()
    f(X), f(2 * X)
    assert compiles() <= before + 1


def test_a_module_takes_the_settings_of_each_call():
    module = function("%r = stablehlo.sqrt %a : $a", [X], "$a")
    slope = ad.grad(lambda x: ad.hlo_call(module, x)[0][0])
    assert_same(slope(np.array([4.0, 0, 1])), np.array([0.25, 0, 0]))
    with ad.with_config(strong_zero=False):
        assert np.isnan(slope(np.array([4.0, 0, 1]))[1])


def test_each_mode_writes_a_module_for_plain_xla():
    seed, y = wave(3, phase=1), 1.5 * X * X
    run = {mode: plain_xla(ad.differentiate_hlo(SQUARES, mode=mode)) for mode in type(ad.Reverse)}
    gradients = 3 * X * seed, np.sum(X * X * seed)
    assert_same(run[ad.Reverse](*ARGS, seed), gradients)
    assert_same(run[ad.ReverseWithPrimal](*ARGS, seed), (y, *gradients))
    assert_same(run[ad.Forward](*ARGS, seed, 2.0), (3 * X * seed + 2 * X * X,))
    assert_same(run[ad.ForwardWithPrimal](*ARGS, seed, 0.0), (y, 3 * X * seed))
    assert_same(plain_xla(ad.differentiate_hlo(SQUARES, [2, 0]))(*ARGS, seed), gradients[::-1])


def test_a_second_derivative_is_right_where_the_first_seed_is_zero():
    twice = ad.differentiate_hlo(ad.differentiate_hlo(SQUARES, 0), wrt=3)
    assert_same(plain_xla(twice)(*ARGS, np.zeros(3), np.ones(3)), (3 * X,))


@pytest.mark.parametrize("wrt", [[1], [3], [0, 0], [], [-1]])
def test_wrt_must_name_float_inputs(wrt):
    with pytest.raises(ad.ModuleError, match=r"These are \[0, 2\]"):
        ad.differentiate_hlo(SQUARES, wrt)


@ad.custom_adjoint
def rounded(x, scale):
    return np.round(x) * scale, lambda d: (d * scale * np.cos(x), None)


@ad.trace(checkpointing=ad.Binomial(2))
def stored(x, i):
    for _ in range(5):
        x = np.sin(x) + rounded(x, 2.0) * ad.stop_gradient(x)
    return np.sort(x)[i] + np.max(np.where(x > 0, np.sqrt(x), 0))


def test_an_export_keeps_its_derivative_and_runs_on_plain_xla():
    i = np.int64(1)
    artifact = ad.export(stored, X, i)
    assert_same(plain_xla(artifact)(X, i), (stored(X, i),))
    for derivative in (ad.grad, lambda f: lambda x: ad.hessian(f, x)):
        got = derivative(lambda x: ad.hlo_call(artifact, x, i)[0])(X)
        assert_same(got, derivative(lambda x: stored(x, i))(X))
    assert_same(plain_xla(artifact)(X, np.int64(9)), (stored(X, 2),))  # clamped


def test_dictionaries_go_by_their_sorted_keys():
    artifact = ad.export(lambda p: {"y": p["w"] - 2 * p["b"], "a": p["w"]}, {"w": X, "b": X})
    assert_same(ad.hlo_call(artifact, {"w": X, "b": X * X}), (X, X - 2 * X * X))
    assert_same(plain_xla(artifact)(X * X, X), (X, X - 2 * X * X))


def test_an_artifact_of_the_first_release_opens():
    path, i = Path(__file__).parents[2] / "system/released/stored_version_1.mlirbc", np.int64(1)
    got = ad.withgradient(lambda x: ad.hlo_call(path, x, i)[0], X)
    assert_same(got, ad.withgradient(lambda x: stored(x, i), X))


def test_an_export_returns_written_arguments_last_and_nan_for_a_failure():
    def f(a, out):
        out += 1
        return np.linalg.cholesky(a)

    factor, out = plain_xla(ad.export(f, np.eye(2), X, platform="cpu"))(-np.eye(2), X)
    assert np.isnan(factor[0, 0]) and np.allclose(out, X + 1)
    assert b"cusolver_potrf" in ad.export(f, np.eye(2), X, platform="cuda")


def nested(depth):
    opening = '%r = "stablehlo.case"(%b) ({\n' * depth
    closing = "stablehlo.return %r : $a }) : ($i) -> $a\n" * depth
    return function(f"{opening}%r = stablehlo.sine %a : $a\n{closing}", ARGS[:2], "$a")


def calling(levels, calls, last="return %x : tensor<f64>"):
    def level(i):
        lines = [f"%{k} = call @f{i + 1}(%x) : (tensor<f64>) -> tensor<f64>" for k in range(calls)]
        return "\n".join([*lines, "return %0 : tensor<f64>"]) if i < levels else last

    head = "func.func {}(%x: tensor<f64>) -> tensor<f64>"
    names = ["@f0", *(f"private @f{i + 1}" for i in range(levels))]
    return "\n".join(f"{head.format(name)} {{ {level(i)} }}" for i, name in enumerate(names))


def renamed(f, old, new):
    return portable_text(traced_region(f, (np.eye(3),)), "cpu").replace(f'"{old}"', f'"{new}"')


RECURSIVE = "%0 = call @f1(%x) : (tensor<f64>) -> tensor<f64> return %0 : tensor<f64>"
FAULTS = {
    "empty": lambda: " \n// nothing\n",
    r"<module>:3: malformed .*stablehlo\.times": lambda: SQUARES.replace("multiply", "times"),
    "<module>:5: malformed": lambda: SQUARES.replace("%0, %1", "%0, %s"),
    "truncated StableHLO": lambda: SQUARES[:200],
    "truncated bytecode": lambda: xla.artifact(SQUARES)[:-20],
    "malformed": lambda: bytes(range(256)),
    r"which is no `tensor<\?xi32>`": lambda: SQUARES.replace("tensor<i32>", "tensor<?xi32>"),
    "<module>:2: .*`tf32` is not supported": lambda: SQUARES.replace("i32", "tf32"),
    "not a tensor": lambda: SQUARES.replace("tensor<i32>", "!stablehlo.token"),
    "newer than": lambda: xla.artifact(SQUARES).replace(b"v1.15.0", b"v9.15.0"),
    "`f1` is recursive": lambda: calling(2, 1, RECURSIVE),
    "no function `main`.\nIt has: a, b": lambda: (
        FORMS["no wrapper"]().replace("main", "a") + FORMS["no wrapper"]().replace("main", "b")
    ),
    "limit of 64 levels": lambda: nested(1000),
    "nested beyond the limit": lambda: calling(1000, 1),
    "nesting is far beyond": lambda: f"module attributes {{a.b = {'[' * 10**6}{']' * 10**6}}} {{}}",
    "limit of 1,000,000 operations": lambda: calling(40, 2),
    "limit of .* elements": lambda: SQUARES.replace("<3x", f"<{2**60}x"),
    "cannot read": lambda: Path("no such file"),
    "pathlib.Path": lambda: __file__,
    "`int` is not a module": lambda: 5,
    "custom_call` is malformed": lambda: function(
        "%r = stablehlo.custom_call @lapack_dgetrf_ffi(%a) : ($a) -> $a", [X], "$a"
    ),
    "malformed: ad.hypot": lambda: renamed(np.sinh, "ad.sinh", "ad.hypot"),
    "malformed: ad.as_determinant": lambda: renamed(
        lambda a: np.hypot(a, a.T), "ad.hypot", "ad.as_determinant"
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_module_is_refused_and_the_next_is_read(message):
    with pytest.raises(ad.ModuleError, match=message):
        ad.hlo_call(FAULTS[message](), *ARGS)
    assert_same(ad.hlo_call(f"// after {message!r}\n{SQUARES}", *ARGS), (1.5 * X * X,))


@pytest.mark.breadth
def test_nesting_just_within_the_limit_is_differentiated():
    module = nested(DEEPEST_NESTING - 1)
    assert_same(ad.grad(lambda x: ad.hlo_call(module, x, 0)[0].sum())(X), np.cos(X))
    assert ad.grad(lambda x: ad.hlo_call(calling(DEEPEST_NESTING - 1, 1), x)[0])(2.0) == 1


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (ARGS[:2], "takes 3 arguments, but got 2"),
        ((np.float32(X), 4, 1.5), r"argument 0 is float32\[3\], but .* float64\[3\]"),
        ((X[:2], 4, 1.5), r"argument 0 is float64\[2\]"),
        ((X, 4.5, 1.5), "argument 1 is float64"),
        ((X, 4, "1.5"), "argument 2 is a `str`"),
    ],
)
def test_arguments_must_fit(args, message):
    with pytest.raises(ad.ModuleError, match=rf"test_modules\.py:\d+: .*{message}"):
        ad.hlo_call(SQUARES, *args)


def damaged(data, rng):
    data, at = bytearray(data), rng.randrange(len(data))
    other, span = rng.randrange(len(data)), rng.choice([1, 1, 1, 2, 8])
    data[at : at + span] = rng.choice([rng.randbytes(span), data[other : other + span], b""])
    return bytes(data)


@pytest.mark.breadth
@pytest.mark.parametrize("form", [xla.artifact, bytecode, str.encode], ids=lambda f: f.__name__)
def test_damaged_input_never_crashes_the_process(form, scale):
    data, rng = form(ad.code_hlo(ad.grad(stored), X, 1, platform="cpu")), random.Random(0)
    refusals = 0
    for _ in range(60 * scale):
        try:
            ad.differentiate_hlo(damaged(data, rng))
        except ad.Error:
            refusals += 1
    assert refusals > 20 * scale
