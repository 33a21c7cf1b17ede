"""`autodiff` with activity annotations."""

import numpy as np
import pytest

import autodiff as ad
from tests.support.references import assert_same, wave

U, W = wave(3), wave(3, phase=1)
JACOBIAN = np.diag(2.0 * np.cos(U)) + np.eye(3, k=1)  # of `rhs` by u, at rate 2


def rhs(du, u, rate):
    du[:] = rate * np.sin(u)
    du[:-1] += u[1:]


def energy(x, scale):
    return scale * np.sum(x**2)


def test_active_arguments_are_returned_and_shadows_accumulate():
    shadow = W.copy()
    assert_same(ad.autodiff(ad.Reverse, energy, ad.Active(U), ad.Const(3.0)), (6 * U, None))
    result = ad.autodiff(ad.ReverseWithPrimal, energy, ad.Duplicated(U, shadow), ad.Active(3.0))
    assert_same((result, shadow), (((None, np.sum(U**2)), energy(U, 3.0)), W + 6 * U))


@pytest.mark.parametrize("place", [np.copy, ad.to_device])
@pytest.mark.parametrize("wrap", [lambda f: f, ad.compile], ids=["plain", "compiled"])
def test_reverse_through_a_function_that_writes_its_result(place, wrap):
    du, seed, u, gradient = map(place, (np.full(3, 9.0), W, U, np.ones(3)))

    def call(du, seed, u, gradient):
        marked = ad.Duplicated(du, seed), ad.Duplicated(u, gradient), ad.Active(2.0)
        return ad.autodiff(ad.Reverse, rhs, *marked)

    result = ad.to_host(wrap(call)(du, seed, u, gradient))
    expected = np.empty(3)
    rhs(expected, U, 2.0)
    assert_same(result, (None, None, W @ np.sin(U)))
    assert_same(ad.to_host((du, seed, u, gradient)), (expected, np.zeros(3), U, 1 + W @ JACOBIAN))


def test_forward_shadows_follow_the_writes():
    du, tangent = np.zeros(3), np.full(3, 9.0)
    marked = ad.Duplicated(du, tangent), ad.Duplicated(U, W), ad.Duplicated(2.0, 0.5)
    assert ad.autodiff(ad.Forward, rhs, *marked) is None
    assert_same(tangent, JACOBIAN @ W + 0.5 * np.sin(U))
    result = ad.autodiff(ad.ForwardWithPrimal, energy, ad.Duplicated(U, W), ad.Const(3.0))
    assert_same(result, (6 * U @ W, energy(U, 3.0)))


def test_batches_of_shadows():
    tangents = ad.autodiff(ad.Forward, np.sin, ad.BatchDuplicated(U, tuple(np.eye(3))))
    assert_same(tangents, tuple(np.diag(np.cos(U))))
    seeds, rows = np.eye(3), np.zeros((3, 3))
    marked = ad.BatchDuplicated(np.zeros(3), tuple(seeds)), ad.BatchDuplicated(U, tuple(rows))
    result = ad.autodiff(ad.Reverse, rhs, *marked, ad.Active(2.0))
    assert_same((result, rows), ((None, None, tuple(np.sin(U))), JACOBIAN))


def test_trees_and_writes_to_constants():
    def f(p, scratch):
        scratch[:] = p["w"] * p["n"]
        return np.sum(scratch**2)

    shadow, scratch = {"w": np.zeros(3), "n": None}, np.zeros(3)
    ad.autodiff(ad.Reverse, f, ad.Duplicated({"w": U, "n": 2}, shadow), ad.Const(scratch))
    assert_same((shadow["w"], scratch), (8 * U, 2 * U))


def test_nothing_inactive_gets_adjoint_code():
    def text(mode, mark):
        def call(x, c):
            return ad.autodiff(
                mode, lambda x, c: np.sum(x * np.sin(c)), ad.Duplicated(x, x.copy()), mark(c)
            )

        return ad.code_hlo(call, U, W, optimize=False)

    for mode in (ad.Reverse, ad.Forward):
        assert "cosine" not in text(mode, ad.Const)
        assert "cosine" in text(mode, lambda c: ad.Duplicated(c, c.copy()))


@pytest.mark.parametrize(
    ("shadow", "message"),
    [
        (lambda u, seed: np.zeros(2), "shape and dtype"),
        (lambda u, seed: np.zeros(3, np.float32), "shape and dtype"),
        (lambda u, seed: u[::-1], "overlaps"),
        (lambda u, seed: seed, "overlaps"),
        (lambda u, seed: np.broadcast_to(0.0, 3), "writable"),
        (lambda u, seed: [0.0] * 3, "writable"),
    ],
)
def test_a_bad_shadow_is_refused_and_nothing_is_written(shadow, message):
    du, seed, u = np.zeros(3), W.copy(), U.copy()
    with pytest.raises(ad.Error, match=rf"test_enzyme.py:\d+: .*{message}"):
        ad.autodiff(
            ad.Reverse,
            rhs,
            ad.Duplicated(du, seed),
            ad.Duplicated(u, shadow(u, seed)),
            ad.Const(2.0),
        )
    assert_same((du, seed, u), (np.zeros(3), W, U))


@pytest.mark.parametrize(
    ("mode", "first", "message"),
    [
        (ad.Reverse, U, "Wrap it in"),
        (ad.Forward, ad.Active(U), "Forward mode"),
        (ad.Forward, ad.BatchDuplicated(U, (W, W)), "numbers of shadows"),
        (ad.Forward, ad.Duplicated(np.arange(3), W), "float shadow"),
        ("sideways", ad.Const(U), "ReverseWithPrimal"),
    ],
)
def test_mistakes(mode, first, message):
    with pytest.raises((ad.Error, ValueError), match=message):
        ad.autodiff(mode, energy, first, ad.Duplicated(1.0, 1.0))
