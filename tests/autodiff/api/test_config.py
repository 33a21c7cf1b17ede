"""`with_config`, and what each option does."""

import asyncio
import threading

import numpy as np
import pytest

import autodiff as ad
from autodiff.engine import reverse
from tests.support.function_table import COMPILABLE, NEEDING_VALUES, as_function
from tests.support.references import assert_same, check, wave

X = wave(3)
eager = ad.with_config(overlay_zygote_calls=False)


def test_it_nests_restores_and_is_frozen():
    @ad.with_config(debug_nans=True)
    def inside():
        return ad.config()

    with pytest.raises(ZeroDivisionError), ad.with_config(strong_zero=False):
        assert [(c.strong_zero, c.debug_nans) for c in (inside(), inside())] == [(False, True)] * 2
        raise ZeroDivisionError
    assert ad.config().strong_zero and not ad.config().debug_nans
    with pytest.raises(AttributeError):
        ad.config().strong_zero = False


def test_it_is_scoped_to_the_thread_or_task():
    seen = []

    async def task(value):
        with ad.with_config(bounds_check=value):
            await asyncio.sleep(0)
            seen.append(ad.config().bounds_check)

    async def both():
        await asyncio.gather(task(False), task(True))

    asyncio.run(both())
    with ad.with_config(bounds_check=False):
        thread = threading.Thread(target=lambda: seen.append(ad.config().bounds_check))
        thread.start()
        thread.join()
    assert seen == [False, True, True]


def test_a_bad_option_names_the_valid_ones():
    with pytest.raises(TypeError, match="strong_zero"):
        ad.with_config(strong_zeros=True)
    with pytest.raises(ValueError, match="True or False"):
        ad.with_config(debug_nans="yes")


def test_strong_zero_is_kept_by_each_operation_and_is_part_of_the_cache_key():
    def masked(x):
        return np.where(x > 0, np.sqrt(x), 0.0)

    weak = ad.with_config(strong_zero=False)
    for slope in (ad.grad(masked), ad.compile(ad.grad(masked))):
        np.testing.assert_equal([slope(-1.0), weak(slope)(-1.0), slope(-1.0)], [0, np.nan, 0])
    np.testing.assert_equal(
        ad.gradient(lambda a, b: masked(a) + weak(masked)(b), -1.0, -1.0), (0, np.nan)
    )


def test_without_bounds_check_an_index_is_clamped():
    pick = ad.compile(lambda x, i: x[i])
    with ad.with_config(bounds_check=False):
        assert_same(pick(X, np.array([7, -1])), X[[2, 2]])
    with pytest.raises(IndexError):
        pick(X, np.array([7, -1]))


def sometimes_nan(x):
    root = np.sqrt(x)
    return np.sum(np.log(root + 1) - root)


@pytest.mark.parametrize("overlay", [True, False])
@pytest.mark.parametrize(
    ("call", "line", "message"),
    [
        (lambda: ad.gradient(sometimes_nan, -1.0), 1, "sqrt` gave NaN in the primal"),
        (
            ad.with_config(strong_zero=False)(lambda: ad.gradient(sometimes_nan, 0.0)),
            1,
            "sqrt` .* reverse",
        ),
        (lambda: ad.pushforward(sometimes_nan, 0.0)(1.0), 2, "subtract` .* forward"),
    ],
)
def test_debug_nans_names_the_operation_the_sweep_and_the_line(call, line, message, overlay):
    line += sometimes_nan.__code__.co_firstlineno
    with ad.with_config(overlay_zygote_calls=overlay):
        assert np.isnan(call()).all()
        with ad.with_config(debug_nans=True), pytest.raises(FloatingPointError) as caught:
            call()
    assert caught.match(f"test_config.py:{line}: .*{message}")


def test_debug_nans_ignores_what_the_library_discards():
    with ad.with_config(debug_nans=True):
        check(lambda x: np.sinc(x) + np.median(x) + np.max(x), np.arange(3.0))


@pytest.mark.parametrize("expression", COMPILABLE + NEEDING_VALUES)
def test_the_tape_agrees_with_numpy_and_compiles_nothing(expression, compiles):
    function, inputs = as_function(expression)
    eager(check)(function, *inputs)
    assert compiles() == 0


@eager
def test_on_the_tape_print_shows_values_and_errors_come_at_once(capsys, compiles):
    def f(x, i):
        print(2 * x, repr(x[0]))
        x[i]
        print("not reached")

    with pytest.raises(IndexError):
        ad.gradient(f, X, np.int64(3))
    assert capsys.readouterr().out == f"{2 * X} {X[0]!r}\n"
    y, back = ad.pullback(np.sin, X)
    assert_same((y, back(X)), (np.sin(X), (X * np.cos(X),)))
    assert isinstance(ad.grad(np.sum)(ad.to_device(X)), ad.DeviceArray)
    assert compiles() == 0


def test_inside_compile_the_tape_is_traced_and_no_pass_runs(monkeypatch):
    monkeypatch.setattr(reverse, "vjp_region", None)
    assert_same(eager(ad.compile(ad.grad(lambda x: np.sum(np.sin(x)))))(X), np.cos(X))
