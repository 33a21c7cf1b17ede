"""With a pandas operand the result is pandas' own, or a refusal."""

import operator
import random
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special
from scipy.special import xlogy

import autodiff as ad
from tests.support.labelled import (
    X,
    assert_same_labelled,
    check_labelled,
    check_loss,
    check_refused,
    eagerly,
    is_one_loop,
    slopes,
    without_source,
)
from tests.support.references import wave
from tests.support.rules import check_rule, interpreted
from tracer.frontend.labelled.pandas.stand_ins import COPIES_ON_WRITE

pd = pytest.importorskip("pandas")

S = pd.Series([1.0, np.nan, 4.0, 2.0], [2, 0, 1, 7], name="s")
U = pd.Series([0.5, 1.5, 3.0, 2.5], name="u")
W = pd.Series([1.0, 2.0, 3.0], list("cab"))
TWICE = pd.Series([1.0, 2.0, 3.0], [1, 0, 1])
F = pd.DataFrame(np.random.default_rng(0).normal(size=(4, 3)), [3, 1, 0, 2], list("abc"))
GAPS = F.where(F > -0.7)
D = pd.DataFrame(
    {
        "g": list("vuvuw"),
        "n": [1, 2, 3, 4, 5],
        "t": [0.5, 0.1, 0.9, 0.3, 0.7],
        "y": [1.0, np.nan, 2.0, 3.0, 2.5],
    }
)
KINDS = pd.Categorical(["v", "u", None, "u", "v"], ["z", "v", "u"])
LEVELS = pd.Series(wave(4), pd.MultiIndex.from_product([["u", "v"], [0, 1]], names=["k", "j"]))


def new_columns(x):
    d = D.copy()
    alias = d
    d["p"] = x[0] * d.t + x[1]
    d.insert(0, "r", d.y - d.p)
    if COPIES_ON_WRITE:  # or else it would write through a view, which is refused
        d["t"] *= x[2]
    del d["n"]
    return alias


def in_place(x):
    r = alias = U * x[0]
    r -= S
    r *= x[1]
    r.name = "r"
    return alias


def element_stores(x):
    r = U * x[0]
    r.iloc[0], r[2] = x[1], 7.0
    r[U > 2.7] = S * x[2]
    return r


def into_arrays(x):
    y, z = np.ones(4), U.to_numpy().copy()
    z[:] = U * x[1]
    y *= S * x[0]
    return y + z


CASES = [
    # Alignment.
    lambda x: D["y"] - x[0] * D["t"] - x[1],
    lambda x: x[0] * S + U * x[1],
    lambda x: TWICE * x[0] / U + TWICE * x,
    lambda x: W * x[0] - F * x,
    lambda x: F * x[0] + F[["c", "a"]].iloc[1:] ** 2,
    lambda x: x[0].item() ** S + D.n // x[1] + D.n % x[2],
    lambda x: D[["n", "t"]] * x[:2] + x[2] * wave(5, 1),
    lambda x: F.mul(U * x[0], axis=0).sub(x).div(x[1]).rpow(2),
    lambda x: S.add(U * x[0], fill_value=x[1]),
    lambda x: LEVELS.mul(pd.Series(x[:2], ["v", "u"]), level="k"),
    lambda x: (x[1] < U) & ~(U * x[0] > 1.2) | (U * x[0]).eq(S).iloc[:4],
    lambda x: np.maximum(S, x[1] * 2) + np.fmax(U * x[0], S) - abs(-np.exp(x[0] * S)),
    lambda x: xlogy(U, x[0]) + xlogy(U * x[1], S) + special.expit(U * x[2]),
    # Products.
    lambda x: GAPS @ x,
    lambda x: F.dot(pd.Series(x, list("cba"))) - x @ F.T,
    lambda x: (F * x).T @ GAPS + (W * x) @ W,
    # Reductions.
    lambda x: np.sum(S * x[0]) + np.std(S * x[1]) + np.mean(GAPS * x) + np.max(F * x),
    lambda x: np.sum(GAPS * x) + np.var(GAPS * x),
    lambda x: (GAPS * x).std(axis=1) + (GAPS * x).var(axis="columns", ddof=0),
    lambda x: (GAPS * x).min() + (GAPS * x).median() * (GAPS * x).prod() + (GAPS * x).sem(),
    lambda x: (GAPS * x).sum(axis=1, min_count=3) + (GAPS * x).max(axis=1, skipna=False),
    lambda x: (S * x[0]).quantile([0.3, 0.8]) * (S * x[1]).count() * (x[1] < S).any(),
    lambda x: (GAPS * x).cumsum() + (GAPS * x).cumprod(axis=1) + (GAPS * x).cummax(),
    lambda x: (GAPS * x).diff() + (F * x).diff(-1, axis=1).abs(),
    lambda x: (S * x[0]).corr(U ** x[1]) + U.cov(S * x[0]),
    lambda x: (GAPS * x).rolling(2, 1).mean() + (F * x).rolling(3, center=True).std(),
    # Gaps and bounds.
    lambda x: np.clip(S, x[0] * 3, 3) + (U * x[0]).clip(upper=U * U * x[2] / 2),
    lambda x: (F * x).where(F > 0, x[0]) + F.mask(F * x > 0, x[1]),
    lambda x: D.n.where(D.t > x[0], x[1]) + D.n.clip(upper=x[1] * 3),
    lambda x: S.fillna(x[0]) + (S * x[1]).fillna(U) + pd.isna(S * x[0]),
    lambda x: (GAPS * x).fillna({"a": x[0], "b": 2}),
    lambda x: (S * x[0] - U).dropna(),
    lambda x: D.assign(r=D.y * x[0]).dropna(),
    # Structure.
    lambda x: (F * x).loc[1, "b"] + (F * x)["a"][3] + (F * x).b.at[0] + (F * x).loc[0],
    lambda x: (F * x).iloc[1:, [0, 2]].T.sort_index(axis=1),
    lambda x: (S * x[0])[S > 1].shift(1, fill_value=x[1]).reindex([1, 9, 2]),
    lambda x: (LEVELS * x[0]).unstack() + (LEVELS * x[1])["u"],
    lambda x: pd.concat([U * x[0], S, D.n]).reset_index(drop=True),
    lambda x: pd.concat({"p": U * x[0], "q": S}, axis=1),
    lambda x: D.merge(pd.DataFrame({"g": list("uvw"), "e": x}), on="g").sort_values("t"),
    lambda x: D.g.map(pd.Series(x, list("uvw"))) * D.g.map({"u": x[0], "v": x[1]}),
    # Groups.
    lambda x: (D.y - x[0] * D.t).groupby(D.g).mean() + (D.n * x[1]).groupby(D.g).std(),
    lambda x: (D.t * x[0]).groupby(KINDS, observed=False, sort=False).sum(),
    lambda x: (D.y * x[0]).groupby(KINDS, observed=True).transform("mean"),
    lambda x: D.assign(p=lambda d: d.t * x[0], r=lambda d: d.y - d.p).groupby("g").max(),
    lambda x: D.assign(p=D.t * x[0]).groupby("g", as_index=False)[["p", "y"]].sum(),
    lambda x: sum(part.p.sum() ** 2 for _, part in D.assign(p=D.t * x[0]).groupby("g")),
    # Constructors, callbacks and stores.
    lambda x: pd.DataFrame({"a": x, "b": x[0], "c": [1, 2, 3]}, list("pqr")),
    lambda x: pd.DataFrame(np.outer(x, x), columns=list("abc")) * W,
    lambda x: (
        pd.Series([x[0], 2, np.nan]) + pd.Series({0: x[1], 1: 2.0}) * pd.Series(x[2], U.index)
    ),
    lambda x: U.map(lambda v: v * x[0]) + S.apply(lambda v: v * x[1]).mean(),
    lambda x: F.apply(lambda row: row.a * x[0] + row.b, axis=1) * (U * x[1]).apply(np.sin),
    lambda x: D.groupby("g")[["t", "y"]].apply(lambda d: ((d.y - d.t * x[0]) ** 2).sum()),
    new_columns,
    in_place,
    element_stores,
    into_arrays,
    # Ways out.
    lambda x: (U * x[0]).values + (F * x).to_numpy()[:, 1] + np.where(x[1] < U, U * x[2], S),
    lambda x: np.linalg.norm(U * x[2]) + special.logsumexp(U * x[0]) + sum(U * x[1]),
    lambda x: np.column_stack([U * x[0], U]) * np.average(U * x[1], weights=U),
]


@pytest.mark.breadth
@pytest.mark.parametrize("f", CASES)
def test_labels_values_and_gradients_are_those_of_pandas(f):
    check_labelled(f)


def _random_expression(draw, depth):
    if not depth:
        labels = draw.sample(range(6), draw.randint(4, 6))
        columns = draw.sample("abc", 3)
        values = np.reshape(
            [np.nan if draw.random() < 0.15 else draw.uniform(0.5, 2) for _ in labels * 3], (-1, 3)
        )
        data, i = pd.DataFrame(values, labels, columns), draw.randrange(3)
        return draw.choice([lambda x: data * x, lambda x: x[i] - data, lambda x: data / x[i]])
    a, b = (_random_expression(draw, draw.randrange(depth)) for _ in "ab")
    operation = draw.choice([operator.add, operator.sub, operator.mul])
    reduction = operator.methodcaller(draw.choice(["sum", "mean", "var", "max", "prod"]), axis=1)
    change = operator.methodcaller(draw.choice(["cumsum", "diff", "shift", "sort_index"]))
    return draw.choice(
        [
            lambda x: operation(a(x), b(x)),
            lambda x: operation(b(x).mean(), np.sin(a(x))),
            lambda x: a(x).sub(reduction(b(x)), axis=0),
            lambda x: change(a(x)).mul(b(x), fill_value=0.5),
            lambda x: np.hypot(a(x), b(x)).fillna(x[0]),
        ]
    )


@pytest.mark.breadth
@pytest.mark.parametrize("seed", range(12))
def test_random_expressions(seed):
    check_labelled(_random_expression(random.Random(seed), 3))


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(12, 300))
def test_many_random_expressions(seed):
    check_labelled(_random_expression(random.Random(seed), 4))


def misfit(x, data=D):
    return np.sum((data["y"] - x[0] * data["t"] - x[1]) ** 2) + (GAPS @ x).std()


@pytest.mark.parametrize("transform", [lambda f: f, ad.compile, eagerly])
def test_each_way_of_calling(transform):
    check_loss(misfit, transform)


@pytest.mark.parametrize(
    "text",
    [
        "np.sum((D.y - x[0] * D.t) ** 2) + (GAPS @ x).std()",
        "F.dot(x).max() + xlogy(U, x[1]).sum()",
        "D.assign(p=pd.Series(x[0], D.index)).groupby('g').p.sum().prod()",
    ],
)
def test_a_function_without_source(text):
    f = without_source(text, globals())
    check_loss(f, eagerly)
    check_loss(f, lambda g: interpreted(g, X))


def test_skipped_values_poison_no_derivative():
    check_rule(lambda x: misfit(x) + np.log(S * x[2]).mean() + (GAPS * x).var().sum(), X)


def test_single_precision():
    def f(x):
        return (S.astype("f4") * x[0] + 1).cumsum() / (F.astype("f4") * x).std().sum()

    x = X.astype("f4")
    assert_same_labelled(interpreted(f, x)(x), f(x))


def test_transforms_take_a_series_for_its_values():
    def f(x):
        return U * x[0] ** 2

    np.testing.assert_allclose(ad.jacobian(f, X)[0][:, 0], 2 * X[0] * U)
    np.testing.assert_allclose(ad.vmap(f)(np.stack([X, 2 * X])), [f(X), f(2 * X)])
    assert_same_labelled(ad.pushforward(f, X)(np.ones(3)), 2 * X[0] * U)
    y, back = ad.pullback(f, X)
    assert_same_labelled(y, f(X))
    np.testing.assert_allclose(back(y[::-1])[0], [2 * X[0] * (U @ y), 0, 0])


def test_a_frame_as_an_argument_is_constant():
    compiled, data = ad.compile(lambda x, data: ad.gradient(misfit, x, ad.Const(data))), D.copy()
    for _ in range(2):
        gradient, none = compiled(X, data)
        np.testing.assert_allclose(gradient, slopes(lambda x: misfit(x, data)), 1e-6)
        assert none is None
        data.loc[0, "y"] += 1
    with pytest.raises(TypeError, match="to_numpy"):
        ad.gradient(lambda p: p.sum(), U)


def summed_in_a_loop(x):
    total = 0.0
    for i in range(20):
        total += ((D["y"] - x[0] * i * D["t"]) ** 2).mean() / D["t"].std() + F.dot(x).max()
    return total


def carried(x):
    r = U
    for _ in range(20):
        r = np.sin(r * x[0]) + 0.1 * U * r.mean()
    return r.sum()


@pytest.mark.parametrize("f", [summed_in_a_loop, carried])
def test_loops_stay_compiled(f):
    assert is_one_loop(f)
    check_loss(f, ad.compile)


def relabelled(x):
    r = U * x[0]
    for i in range(4):
        r = (r + x[1]).set_axis(np.roll(r.index, 1))
        r += U * i
    return (r * U).sum()


def changed_in_a_branch(x):
    d = D.assign(p=x[0])
    if x[1] < 0:
        d["p"] = x[2]
    return d.p.sum()


@pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")
@pytest.mark.parametrize(
    "f",
    [
        relabelled,
        changed_in_a_branch,
        lambda x: (U * x[0])[x[1] < U].sum() + (U * x[0]).iloc[(x[1] < U).idxmax()],
        lambda x: np.log(U - x[1]).dropna().sum(),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_what_python_has_to_run_is_right(f):
    check_loss(f)


def test_dropna_checks_its_guess():
    with pytest.raises(ValueError, match="dropna"):
        ad.compile(lambda x: np.log(U - x[1]).dropna().sum())(X)


@pytest.mark.parametrize("transform", [lambda f: f, ad.compile])
def test_a_series_that_is_kept_becomes_real(transform):
    model = SimpleNamespace(residuals=None)

    def f(x):
        model.residuals = S - x[0]
        return model.residuals.sum()

    call = transform(ad.grad(f))
    for x in (X, 2 * X):
        call(x)
        assert_same_labelled(model.residuals, S - x[0])


def captured_frame(x):
    D["p"] = x[0]


def store_under_a_view(x):
    r = U * x[0]
    values = r.values
    r.iloc[0] = x[1]
    return values.sum()


class Subclass(pd.Series):
    pass


@pytest.mark.parametrize(
    "f",
    [
        captured_frame,
        store_under_a_view,
        lambda x: (U * x[0]).ewm(2).mean().sum(),
        lambda x: (U * x[0]).sort_values().iloc[0],
        lambda x: (U * x[0]).quantile(0.3, "lower"),
        lambda x: D.assign(p=D.t * x[0]).sort_values("p").n.iloc[0] * x[0],
        lambda x: D.assign(p=D.t * x[0]).set_index("p").index[0],
        lambda x: D.assign(p=D.t * x[0]).groupby("p").t.sum().sum(),
        lambda x: (U.astype("Float64") * x[0]).sum(),
        lambda x: (D[["t"]].astype("f4").assign(y=D.y) * x[0].item()).sum().sum(),
        lambda x: U.replace(0.5, x[0]).sum(),
        lambda x: pd.Series([x[0], "a"]).iloc[0],
        lambda x: np.add.reduce(S * x[0]),
        lambda x: np.ptp(S * x[0]),
        lambda x: (Subclass(U) * x[0]).sum(),
        lambda x: (U * x[0] + Subclass(S)).sum(),
        lambda x: np.sum(U.index * x[0]),
    ],
)
def test_refusals(f):
    before = D.copy()
    check_refused(f)
    assert_same_labelled(D, before)


def test_mistakes_raise_what_pandas_raises():
    with pytest.raises(ValueError, match="identically-labeled"):
        ad.gradient(lambda x: (U * x[0] < S).sum() * x[0], X)
    with pytest.raises(KeyError):
        ad.gradient(lambda x: (U * x[0])[9], X)


def test_the_classes_are_put_back():
    before = [dict(vars(x)) for x in (pd.Series, pd.DataFrame, pd)]
    check_loss(misfit, eagerly)
    assert [dict(vars(x)) for x in (pd.Series, pd.DataFrame, pd)] == before


@pytest.mark.exhaustive
def test_neither_library_is_imported_for_the_user():
    program = (
        "import sys, autodiff as ad\n"
        "with ad.with_config(overlay_zygote_calls=False): ad.gradient(lambda x: x * x, 1.0)\n"
        "assert not {'pandas', 'xarray'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
