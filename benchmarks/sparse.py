"""Time the gradient of a Poisson problem in each element's coefficient, against SciPy's solve.

python benchmarks/sparse.py [ELEMENTS_ON_A_SIDE]
"""

import resource
import statistics
import subprocess
import sys
import time

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

import autodiff as ad

ELEMENT = np.array([[4, -1, -2, -1], [-1, 4, -1, -2], [-2, -1, 4, -1], [-1, -2, -1, 4]]) / 6
WAYS = {
    "SciPy's primal": lambda f: f,
    "bare gradient": ad.grad,
    "compiled gradient": lambda f: ad.compile(ad.grad(f)),
}
ROUNDS = 5


def problem(side):
    """Bilinear elements on a square, held at its edges."""
    nodes = np.arange((side + 1) ** 2).reshape(side + 1, side + 1)
    corners = [nodes[:-1, :-1], nodes[1:, :-1], nodes[1:, 1:], nodes[:-1, 1:]]
    cells = np.stack(corners, axis=-1).reshape(-1, 4)
    rows, columns = np.repeat(cells, 4, axis=1).ravel(), np.tile(cells, 4).ravel()
    free = nodes[1:-1, 1:-1].ravel()
    load = np.full(free.size, side**-2.0)

    def misfit(coefficients):
        values = (coefficients[:, None] * ELEMENT.ravel()).ravel()
        stiffness = sparse.coo_array((values, (rows, columns))).tocsc()
        return np.mean((spsolve(stiffness[free][:, free], load) - 0.03) ** 2)

    return misfit


def seconds(f, side, seed):
    coefficients = np.random.default_rng(seed).uniform(1, 2, side**2)
    start = time.perf_counter()
    f(coefficients)
    return time.perf_counter() - start


def peak_megabytes(side, way):
    """Of a process that makes three calls."""
    command = [sys.executable, __file__, str(side), way]
    return float(subprocess.run(command, capture_output=True, check=True).stdout)


def main(side):
    print(f"{(side - 1) ** 2:,} unknowns, {side**2:,} coefficients")
    peaks = {way: peak_megabytes(side, way) for way in WAYS}
    functions = {way: transform(problem(side)) for way, transform in WAYS.items()}
    rounds = [{way: seconds(f, side, i) for way, f in functions.items()} for i in range(ROUNDS + 1)]
    print(f"{'':18} {'first, s':>9} {'later, s':>9} {'ratio':>6} {'peak, MB':>9}")
    for way in WAYS:
        later = statistics.median(x[way] for x in rounds[1:])
        ratio = statistics.median(x[way] / x["SciPy's primal"] for x in rounds[1:])
        print(f"{way:18} {rounds[0][way]:9.2f} {later:9.2f} {ratio:6.2f} {peaks[way]:9.0f}")


if __name__ == "__main__":
    side = int(sys.argv[1]) if sys.argv[1:] else 501
    if sys.argv[2:]:
        function = WAYS[sys.argv[2]](problem(side))
        for seed in range(3):
            seconds(function, side, seed)
        unit = 2**20 if sys.platform == "darwin" else 2**10
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit)
    else:
        main(side)
