"""A generator of whole NumPy programs, and all that must agree on one."""

import copy
import linecache
import textwrap
import warnings
from typing import NamedTuple

import numpy as np
from hypothesis import reject
from hypothesis import strategies as st

import autodiff as ad
from lowering.passes.optimiser import optimise
from lowering.runtime.inspection import traced_region
from tests.support.references import assert_same, is_float, wave, weighted
from tracer.ir import ExpandTransforms, evaluate, verify

# In a statement, `{a}`, `{b}` and `{c}` are variables, `{new}` is a fresh one, `{k}` is an axis.
# Thresholds are odd numbers, so that rounding never decides a comparison.
# fmt: off
EXPRESSIONS = [
    "np.sin({a})", "{a} * {b}", "{a} + {b}", "{a} - 0.5 * {b}", "-{a}", "{a} ** 2",
    "{a} / (2 + abs({b}) ** 2)", "np.tanh({a}.real)", "np.exp(1j * {a}.real)", "np.conj({a})",
    "np.where({a}.real > 0.1234, {b}, {c})", "np.maximum({a}.real, 0.2345)", "{a}.imag",
    "np.sqrt(1 + abs({a}) ** 2)", "{a}.astype(complex)", "{a}.real > 0.3456", "{a}.copy()",
    "{a}.T", "{a}[::-1]", "{a}[1:]", "{a}[..., ::2]", "{a}[None]", "{a}[-1]", "{a}[:0]",
    "{a}[:, None]", "{a}.reshape(-1)", "{a}.swapaxes(0, {k})", "np.diagonal({a})",
    "np.broadcast_to({a}, (3, *{a}.shape))", "np.moveaxis({a}, {k}, -1)",
    "{a}[np.array([2, 0, 2])]", "{a}[np.arange(len({a}))]", "{a}[..., np.array([2, 1, 0])]",
    "{a}[np.arange(3), np.array([1, 1, 0])]", "np.concatenate([{a}, {b}], {k})",
    "np.stack([{a}, {b}], {k})", "np.pad({a}, 1)", "np.roll({a}, 1, {k})", "np.sort({a}.real, {k})",
    "{a} @ {b}", "{a} @ {b} @ {c}", "({a} @ {b}).T", "np.trace({a} @ {b})", "np.diag({a}.T @ {b})",
    "({a} @ {b}).sum({k})", "np.outer({a}, {b})", "np.tensordot({a}, {b}, (0, {k}))",
    "np.einsum('...ij,...kj->k...i', {a}, {b})", "np.einsum('i...,i...->...', {a}, {b})",
    "{a}.sum({k})", "{a}.mean({k}, keepdims=True)", "{a}.real.max({k})", "{a}.prod({k})",
    "np.cumsum({a}, {k})", "np.var({a}, {k})", "{a}.sum()", "np.tanh({a}.real).min({k})",
    "np.exp({a}.real - {a}.real.max({k}, keepdims=True))", "ad.nn.softmax({a}.real, {k})",
    "np.log(np.exp({a}.real - {a}.real.max(0)).sum(0)) + {b}.real.max(0)",
    "{a}[2:] - 2 * {a}[1:-1] + {a}[:-2]", "np.linalg.solve({a} + 9 * np.eye(3), {b})",
    "TABLE.dot({a})", "TABLE.copy()", "TABLE[n - 1] * {a}", "np.tile({a}, 2)", "np.tril({a})",
    "{a}[:n].sum(0)", "{a}[n:][::-1].cumsum(0).sum({k})[..., None].sum(0)", "{a}[:n].T @ {b}[3 - n :]",
    "{a}[{a}.real > 0.1234].sum()", "({a}[{b}.real > 0.1234] ** 2).sum(0)", "np.delete({a}, n - 1, {k})",
    "np.concatenate([{a}[n:], {b}[:n]]).real.max(0)", "np.sin({a}[np.nonzero({b}.real > 0.2345)]).sum(0)",
]
WRITES = [
    "{a}[...] = {b}", "{a} *= {b}", "{a}[1:] += {b}[:-1]", "{a}[0] = {b}[-1]", "{a}[::2] -= 0.3",
    "{a}[np.array([1, 1])] = {b}[:2]", "{a} *= 1\nnp.add.at({a}, np.array([0, 2, 0]), {b})",  # `at` alone ignores a read-only flag
    "{a}[{a}.real > 0.4567] = 0.1", "np.multiply({b}, {c}, out={a})", "{a}[1:] += 0.2 * ({a}[:-1] - {a}[1:])",
    "{a}[1:] = np.cos({a}[:-1] - {a}[1:][::-1])\n{a}[:-1] *= {a}[1:]", "{a}[...] = np.sin({a}[::-1]) * np.roll({a}, 1)",
    "{a}[:n] = {b}[:n][::-1]", "{a}[n:] -= {b}[n:] * 0.5", "{a}[{b}.real > 0.1234] = np.sqrt({b}[{b}.real > 0.1234])",
    "{a}[np.arange(n) // 2] = {b}[:n]",
]
STEPS = [
    "{new} += np.sin({a}[i]) * {b}[2 - i]", "{new} -= ({a}[i] @ {b}).sum()", "{new}[i] = {a}[i] * i",
    "{new}[i] += {b} @ {a}[i]", "{new}[i // 2] += {a}[i]", "{new}[...] = np.sin({new} @ {b} + {a}[i] @ {b}) / 2",
    "{new} *= np.cos({b})", "{new}[i] = np.sin({new}[i - 1] + {a}[i])", "{new} += {a}[i : i + 1] * np.sin({b} @ {b})",
    "{new} += np.tensordot({a}[i], {b}[i], 0)", "for j in range(3):\n    {new}[j] += {a}[i] * {b}[j]",
    "{new}[1:] += 0.3 * np.sin({new}[:-1])", "{new} += TABLE[i] * {a}", "{new} += {a}[max(i - 1, 0)] * {b}.real.sum().item()", "{new} -= {a}[int(abs({b}).sum() + 0.1234) % 3]",
    "{new}[ORDER[i]] -= TABLE[i, 1] * np.sin({a}[i])", "{new} += {a}[ORDER[i]] * np.exp(-abs({new}))",
    "{new}[i] += {a}[:i].T @ {b}[:i]", "{new}[i:] -= 0.3 * np.sin({new}[: len({new}) - i])", "{new}[i, :i] = {a}[:i, i] * {b}[i]",
    "{new}[i, i] -= {new}[i, :i] @ {new}[:i, i] / 4", "{new}[i + 1 :, i + 1 :] -= np.outer({new}[i + 1 :, i], {a}[i, i + 1 :]) / 3",
    "{new} += {a}[: i + 1].real.max(0) * {b}[i:].mean()", "{new}[{a}.real > 0.1234 + 0.2 * i] *= 0.9",
    "for j in range(i):\n    {new}[i, j] += {a}[i, j:i] @ {b}[j:i, j]",
    "if {a}[i].real.sum() > 0.1234:\n    {new} += {b}", "if {new}.real.sum() > 1.2345:\n    break",
]
HEADS = [
    "for i in range(3):", "for i in range(2, -1, -1):", "for i in range(n):", "i = 1\nif {a}.real.sum() > 0.2345:",
    "i = 0\nwhile i < 2 and abs({new}).sum() < 20.345:\n    i += 1",
]
# fmt: on
SHAPES = [(3, 3), (3,), (3, 3), (3, 3, 3), (), (3, 1), (2, 3), (3, 0), (9, 9), (9,)]
DTYPES = [float, float, float, complex, float, np.float32, np.int64]
CAPTURED = {"TABLE": wave(3, 3, phase=5), "ORDER": np.array([2, 0, 2])}
for _array in CAPTURED.values():
    _array.flags.writeable = False


class Program(NamedTuple):
    source: str
    args: tuple

    def function(self):
        name, namespace = f"<program {hash(self.source)}>", {"np": np, "ad": ad, **CAPTURED}
        linecache.cache[name] = len(self.source), None, self.source.splitlines(True), name
        exec(compile(self.source, name, "exec"), namespace)
        return namespace["f"]

    def __repr__(self):
        return f"{self.source}on {[(x.shape, str(x.dtype)) for x in self.args]}"


def assembled(lines, names):
    body = "\n".join([*lines, f"return ({', '.join(names)},)"])
    return f"def f(x, y, z, n):\n{textwrap.indent(body, '    ')}\n"


def runs(program):
    """Whether NumPy takes it without a complaint, and its values stay tame."""
    try:
        with warnings.catch_warnings(action="error"):
            results = program.function()(*copy.deepcopy(program.args))
        if any(y.dtype == np.float16 for y in results):  # too coarse for the tolerances below
            return False
        return all(np.size(y) < 800 and np.all(np.abs(y) < 50) for y in results)
    except Exception:
        return False


@st.composite
def programs(draw):
    def pick(options):
        return draw(st.sampled_from(options))

    def statement():
        kind = pick(["expression", "expression", "write", "block"])
        if kind != "block":
            return ["{new} = " + pick(EXPRESSIONS) if kind == "expression" else pick(WRITES)]
        steps = textwrap.indent("\n".join(pick(STEPS) for _ in range(pick([1, 1, 2]))), "    ")
        start = f"{{new}} = np.array({{c}} * {pick(['0.0', '1.0'])})"
        # The first has every step run, so that NumPy vets them.
        return [f"{start}\n{head}\n{steps}" for head in (HEADS[0], pick(HEADS))]

    types = [(pick(SHAPES), pick(DTYPES[: 4 if i == 0 else None])) for i in range(3)]
    args = [
        wave(*s, phase=i, dtype=t) if t is not np.int64 else np.int64(3 * wave(*s))
        for i, (s, t) in enumerate(types)
    ]
    args, lines, names = (*map(np.asarray, args), np.int64(pick([2, 3, 0]))), [], ["x", "y", "z"]
    for _ in range(draw(st.integers(6, 16))):
        templates, new = statement(), f"v{len(names)}"
        blanks = {"new": new, "k": pick([0, -1, 1]), **{key: pick(names[::-1]) for key in "abc"}}
        forms = [template.format(**blanks) for template in templates]
        more = [*names, new] if "{new}" in templates[0] else names
        if all(runs(Program(assembled([*lines, form], more), args)) for form in forms):
            lines, names = [*lines, forms[-1]], more
    return Program(assembled(lines, names[pick([0, -3, -1]) :]), args)


def in_the_evaluator(f, args, passes):
    region = passes(traced_region(f, args))
    verify(region)
    return evaluate(region, args)


def slope_along(loss, args, directions):
    """By finite differences; None where the two sides differ, as at a kink."""

    def at(step):
        moved = (
            np.array(x + step * d) if is_float(x) else copy.copy(x)
            for x, d in zip(args, directions, strict=True)
        )
        return loss(*moved)

    ahead, here, behind = at(1e-6), at(0), at(-1e-6)
    return (ahead - behind) / 2e-6 if abs(ahead - 2 * here + behind) < 2e-9 else None


def assert_all_agree(program, on_xla=True):
    f, args = ad.trace(program.function()), program.args
    is_single = any(x.dtype == np.float32 for x in args)
    tolerance = 2e-3 if is_single else 1e-8
    directions = [
        wave(*x.shape, phase=9 + i, dtype=x.dtype) if is_float(x) else None
        for i, x in enumerate(args)
    ]

    def with_results(*xs):
        results = f(*xs)
        return weighted(results), results

    def everything(*xs):
        (_, results), gradients = ad.withgradient(with_results, *xs)
        return [*results, *(g for g in gradients if g is not None)]

    def tangent(*xs):
        return ad.pushforward(lambda *ys: np.float64(0) + weighted(f(*ys)), *xs)(*directions)

    def assert_close(got, expected):
        assert_same(list(map(np.asarray, got)), list(map(np.asarray, expected)), tolerance)

    try:
        plain = in_the_evaluator(everything, args, ExpandTransforms().run)
    except ad.TracingError:  # a clear refusal, as for a write through a reshape of unknown layout
        reject()
    expected = f(*copy.deepcopy(args))
    assert_close(plain[: len(expected)], expected)
    assert_close(in_the_evaluator(everything, args, optimise), plain)
    with ad.with_config(overlay_zygote_calls=False):
        assert_close(everything(*args), plain)
    if on_xla:
        assert_close(ad.compile(everything)(*args), plain)
    pairs = zip(plain[len(expected) :], (d for d in directions if d is not None), strict=True)
    terms = [np.vdot(g, d).real for g, d in pairs]
    scale = 1 + sum(map(abs, terms))
    (forward,) = in_the_evaluator(tangent, args, optimise)
    assert abs(forward - sum(terms)) < tolerance * scale
    slope = None if is_single else slope_along(lambda *xs: weighted(f(*xs)), args, directions)
    assert slope is None or abs(slope - sum(terms)) < 1e-5 * scale
