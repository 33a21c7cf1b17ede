"""Test the gradients of your own code on inputs that Hypothesis picks. Run this file, or pytest."""

import argparse

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import autodiff as ad


@ad.custom_adjoint  # a rule that you write yourself is what most needs a test
def softplus(x: np.ndarray) -> tuple:
    y = np.logaddexp(0, x)
    return y, lambda dy: (dy * np.exp(x - y),)


@ad.custom_adjoint
def faulty_softplus(x: np.ndarray) -> tuple:
    y = np.logaddexp(0, x)
    return y, lambda dy: (dy * np.exp(-y),)  # right only at 0


def smooth(signal: np.ndarray, rate: float) -> np.ndarray:
    """An exponential moving average of the softened signal, in place."""
    out = softplus(signal)
    for i in range(1, len(out)):
        out[i] += (1 - rate) * (out[i - 1] - out[i])
    return out


# Each new shape compiles a program, so vary the values and keep to few shapes. Finite differences
# need a scale to choose their step, so leave out numbers such as 1e-300.
signals = arrays(float, 6, elements=st.integers(-300, 300).map(lambda n: n / 100))
rates = st.floats(0.05, 0.95)
few = settings(max_examples=10, deadline=None, database=None)


@seed(0)
@few
@given(signals, rates)
def test_both_modes_match_finite_differences(signal: np.ndarray, rate: float) -> None:
    ad.testing.check_gradients(smooth, signal, rate)


@seed(0)
@few
@given(signals, rates)
def test_no_output_depends_on_a_later_input(signal: np.ndarray, rate: float) -> None:
    jacobian, _ = ad.jacobian(smooth, signal, rate)
    assert not np.triu(jacobian, 1).any()


def test_a_faulty_rule_is_caught() -> None:
    with pytest.raises(AssertionError, match="finite differences disagree") as caught:
        ad.testing.check_gradients(faulty_softplus, np.array([-1.0, 2.0]))
    print(f"The faulty rule gives: {caught.value}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="no effect: it is always quick")
    parser.parse_args()
    for test in (
        test_both_modes_match_finite_differences,
        test_no_output_depends_on_a_later_input,
        test_a_faulty_rule_is_caught,
    ):
        test()
        print(f"Passed: {test.__name__}")


if __name__ == "__main__":
    main()
