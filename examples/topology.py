"""Find the stiffest beam of a given weight, by differentiating a sparse finite-element model."""

import argparse

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage, sparse
from scipy.sparse.linalg import spsolve
from tqdm import trange

import autodiff as ad

VOLUME, POISSON = 0.4, 0.3
CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


def element_stiffness() -> np.ndarray:
    """Of a unit square in plane stress, by Gauss's rule."""
    law = np.array([[1, POISSON, 0], [POISSON, 1, 0], [0, 0, (1 - POISSON) / 2]]) / (1 - POISSON**2)
    signs, total = 2 * CORNERS - 1, np.zeros((8, 8))
    for point in signs / np.sqrt(3):
        dx, dy = (signs * (1 + signs * point)[:, ::-1] / 2).T
        strain = np.zeros((3, 8))
        strain[0, ::2], strain[1, 1::2], strain[2, ::2], strain[2, 1::2] = dx, dy, dy, dx
        total += strain.T @ law @ strain / 4
    return total


class Cantilever:
    """Clamped on the left, and pulled down at the middle of its right edge."""

    def __init__(self, length: int, height: int) -> None:
        nodes = np.arange((length + 1) * (height + 1)).reshape(length + 1, height + 1)
        cells = np.stack([nodes[i : i + length, j : j + height].ravel() for i, j in CORNERS], 1)
        dofs = (2 * cells[:, :, None] + [0, 1]).reshape(-1, 8)
        self.rows, self.columns = np.repeat(dofs, 8, axis=1).ravel(), np.tile(dofs, 8).ravel()
        self.free = np.arange(2 * (height + 1), 2 * nodes.size)
        self.load = np.where(self.free == 2 * nodes[-1, height // 2] + 1, -1.0, 0.0)
        self.element = element_stiffness().ravel()

    def compliance(self, design: np.ndarray) -> float:
        density = ndimage.gaussian_filter(design, 0.8)  # against chequerboards
        values = np.outer(1e-6 + density.ravel() ** 3, self.element).ravel()
        stiffness = sparse.coo_array((values, (self.rows, self.columns))).tocsc()
        return self.load @ spsolve(stiffness[self.free][:, self.free], self.load)


def improved(design: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """The optimality criterion: move material to where it helps most, and keep its volume."""
    low, high = 1e-9, 1e9
    while high > 1.0001 * low:
        price = np.sqrt(low * high)
        wanted = design * np.sqrt(np.maximum(-slope, 0) / price)
        new = np.clip(wanted, np.maximum(design - 0.2, 1e-3), np.minimum(design + 0.2, 1))
        low, high = (price, high) if new.mean() > VOLUME else (low, price)
    return new


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use a coarse mesh")
    parser.add_argument("--output", default="topology.png", help="where to save the plot")
    options = parser.parse_args()
    shape, steps = ((32, 16), 25) if options.quick else ((120, 60), 80)

    compliance = ad.compile(ad.value_and_grad(Cantilever(*shape).compliance))
    design, history = np.full(shape, VOLUME), []
    for _ in trange(steps, desc="Design"):
        value, slope = compliance(design)
        design = improved(design, slope)
        history.append(value)
    print(f"First compliance: {history[0]:.1f}")
    print(f"Last compliance: {history[-1]:.1f}")
    print(f"Volume: {design.mean():.3f}")

    figure = Figure(figsize=(9, 3), layout="constrained")
    beam, progress = figure.subplots(1, 2, width_ratios=[2, 1])
    beam.imshow(design.T, cmap="gray_r", origin="lower")
    beam.set(xticks=[], yticks=[])
    progress.semilogy(history)
    progress.set(xlabel="step", ylabel="compliance")
    figure.savefig(options.output)
    print(f"Saved {options.output}")


if __name__ == "__main__":
    main()
