"""One step of a Runge-Kutta or a Rosenbrock method, and the tables of their coefficients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate

from autodiff.solvers import staging
from autodiff.solvers.functions import array_of
from autodiff.solvers.staging import constant
from tracer import ops
from tracer.arrays.conversion import as_value
from tracer.base.dtypes import NDArray
from tracer.frontend.registry import Array, Function
from tracer.frontend.scipy.operands import held


class Method(NamedTuple):
    """Each row of weights combines the stages, which are slopes, into a mean slope over a step."""

    nodes: NDArray
    coupling: NDArray
    weights: NDArray
    errors: NDArray
    """The weights of the error estimate, and perhaps of a coarser one that damps it."""
    order: int
    """Of that estimate."""
    interpolant: NDArray
    """A row for each running product of the factors `x` or, where `flips`, `1 - x`."""
    flips: Sequence[bool]
    evaluations: int
    """For each step, as SciPy counts them."""
    feedback: NDArray | None = None
    """For a Rosenbrock method, what each stage's system takes of the earlier stages."""
    drift: NDArray | None = None
    """And what it takes of the derivative in time. The first entry is also the diagonal."""

    def stages(self, f: Function, t: Array, y: Array, h: Array, *needs: NDArray) -> Array:
        """As many as these weights need."""
        count = 1 + max(np.flatnonzero(np.atleast_2d(row).any(0))[-1] for row in needs)
        nodes, coupling = constant(self.nodes), constant(self.coupling[:, :count])
        correct = self._corrector(f, t, y, h)

        def stage(i: Array, k: Array) -> Array:
            k[i] = correct(i, k, f(t + nodes[i] * h, y + h * (coupling[i] @ k)))
            return k

        return staging.repeat(int(count), stage, np.zeros_like(y, shape=(count, len(y))))

    def _corrector(self, f: Function, t: Array, y: Array, h: Array) -> Function:
        if self.drift is None:
            return lambda i, k, slope: slope
        feedback, drift, gamma = constant(self.feedback), constant(self.drift), self.drift[0]
        solve = _shifted_solver(lambda y: f(t, y), y, gamma * h)
        rate = staging.jvp(lambda t: f(t, y), [t], [1.0])[1]
        rate = h * np.where(np.isfinite(rate), rate, 0)
        return lambda i, k, slope: solve(gamma * (slope + feedback[i] @ k + drift[i] * rate))

    def advance(self, f: Function, t: Array, y: Array, h: Array) -> Array:
        return self.end_of(y, h, self.stages(f, t, y, h, self.weights))

    def end_of(self, y: Array, h: Array, k: Array) -> Array:
        return y + h * (constant(self.weights[: len(k)]) @ k)

    def error(self, h: Array, k: Array, tolerance: Array) -> Array:
        """The root mean square, in units of the tolerance."""
        squares = np.sum(np.abs(constant(self.errors[:, : len(k)]) @ k / tolerance) ** 2, 1)
        total = np.sum(squares)
        return np.where(total == 0, 0, abs(h) * squares[0] / np.sqrt(total * k.shape[1]))[()]

    def step_factor(self, error: Array, was_rejected: Array) -> Array:
        """By how much to change the step. A NaN shortens it."""
        factor = np.fmax(0.9 * error ** (-1 / (self.order + 1)), 0.2)
        return np.minimum(factor, np.where(was_rejected, 1, 10))

    def between(self, t: Array, y: Array, h: Array, k: Array) -> Callable[[Array], Array]:
        """The state as a function of time, within a step."""
        terms = h * (constant(self.interpolant) @ k)

        def state_at(time: Array) -> Array:
            x, total = np.where(h == 0, 0, (time - t) / h), 0
            for i, flips in reversed(list(enumerate(self.flips))):
                total = (total + terms[i]) * (1 - x if flips else x)
            return y + total

        return state_at


def _shifted_solver(f: Function, y: Array, shift: Array) -> Callable[[Array], Array]:
    """Solves with `1 - shift * J`. A derivative needs only products with `J`, and these factors."""
    jacobian = held(staging.jacobian(f, y))
    is_finite = np.all(np.isfinite(jacobian), 1)  # it is not for `sqrt(y)` at 0: then be explicit
    matrix = np.eye(len(y)) - held(shift) * np.where(is_finite[:, None], jacobian, 0)
    factors, rows, _ = ops.factored(value := as_value(matrix))

    def solve(b: Array, is_transposed: bool) -> Array:
        x = ops.solve(value, as_value(b[:, None]), factors, rows, transposed=is_transposed)
        return array_of(x)[:, 0]

    def solution(b: Array) -> Array:
        def residual(x: Array) -> Array:
            return x - shift * np.where(is_finite, staging.jvp(f, [y], [x])[1], 0) - b

        return staging.as_root(solve(held(b), False), residual, solve)

    return solution


def _table(rows: Any, width: int) -> NDArray:
    return np.array([np.pad(np.array(row, float), (0, width - len(row))) for row in rows])


def _of_scipy(cls: Any) -> Method:
    """The slope at the end of the step is one more stage."""
    width = cls.n_stages + 1
    coupling = _table([*cls.A, cls.B], width)
    errors, flips = cls.E[None], [False] * cls.P.shape[1]
    nodes, order = np.append(cls.C, 1), cls.error_estimator_order
    return Method(nodes, coupling, coupling[-1], errors, order, cls.P.T, flips, cls.n_stages)


def _dop853() -> Method:
    """Its interpolant is Hermite's cubic, and four more terms that take three more stages."""
    cls = integrate.DOP853
    nodes = np.concatenate([cls.C, [1], cls.C_EXTRA])
    coupling = _table([*cls.A, cls.B, *cls.A_EXTRA], len(nodes))
    weights, (first, last) = coupling[cls.n_stages], np.eye(len(nodes))[[0, cls.n_stages]]
    interpolant = np.vstack([weights, first - weights, 2 * weights - first - last, cls.D])
    errors, flips = _table([cls.E5, cls.E3 / 10], len(nodes)), [i % 2 == 1 for i in range(7)]
    order = cls.error_estimator_order
    return Method(nodes, coupling, weights, errors, order, interpolant, flips, cls.n_stages)


def _rodas5p() -> Method:
    """Steinebach's method of order 5 (2023), which is L-stable and stiffly accurate."""
    # fmt: off
    nodes = [
        0, 0.6358126895828704, 0.4095798393397535, 0.9769306725060716, 0.4288403609558664, 1, 1, 1,
    ]
    weights = [
        -7.502846399306121, 2.561846144803919, -11.627539656261098, -0.18268767659942256,
        0.030198172008377946, 1, 1, 1,
    ]
    coupling = [
        [], [3], [2.849394379747939, 0.45842242204463923],
        [-6.954028509809101, 2.489845061869568, -10.358996098473584],
        [2.8029986275628964, 0.5072464736228206, -0.3988312541770524, -0.04721187230404641],
        weights[:5], weights[:6], weights[:7],
    ]
    feedback = [
        [], [-14.155112264123755], [-17.97296035885952, -2.859693295451294],
        [147.12150275711716, -1.41221402718213, 71.68940251302358],
        [165.43517024871676, -0.4592823456491126, 42.90938336958603, -5.961986721573306],
        [24.854864614690072, -3.0009227002832186, 47.4931110020768, 5.5814197821558125,
         -0.6610691825249471],
        [30.91273214028599, -3.1208243349937974, 77.79954646070892, 34.28646028294783,
         -19.097331116725623, -28.087943162872662],
        [37.80277123390563, -3.2571969029072276, 112.26918849496327, 66.9347231244047,
         -40.06618937091002, -54.66780262877968, -9.48861652309627],
    ]
    drift = [
        0.21193756319429014, -0.42387512638858027, -0.3384627126235924, 1.8046452872882734,
        2.325825639765069, 0, 0, 0,
    ]
    interpolant = [
        weights,
        [25.948786856663858, -2.5579724845846235, 10.433815404888879, -2.3679251022685204,
         0.524948541321073, 1.1241088310450404, 0.4272876194431874, -0.17202221070155493],
        [-9.91568850695171, -0.9689944594115154, 3.0438037242978453, -24.495224566215796,
         20.176138334709044, 15.98066361424651, -6.789040303419874, -6.710236069923372],
        [11.419903575922262, 2.8879645146136994, 72.92137995996029, 80.12511834622643,
         -52.072871366152654, -59.78993625266729, -0.15582684282751913, 4.883087185713722],
    ]
    # fmt: on
    return Method(
        nodes=np.array(nodes),
        coupling=_table(coupling, 8),
        weights=np.array(weights),
        errors=np.eye(8)[-1:],
        order=4,
        interpolant=np.array(interpolant),
        flips=[False, True, False, False],
        evaluations=8,
        feedback=_table(feedback, 8),
        drift=np.array(drift),
    )


RK23, RK45 = _of_scipy(integrate.RK23), _of_scipy(integrate.RK45)
DOP853, RODAS5P = _dop853(), _rodas5p()
