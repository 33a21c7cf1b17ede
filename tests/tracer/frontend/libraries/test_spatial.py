"""`scipy.spatial` and `scipy.cluster.vq`, against SciPy's values and finite differences."""

import numpy as np
import pytest
from scipy import spatial
from scipy.cluster import vq
from scipy.spatial import distance
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.spatial.transform import Rotation, Slerp

import autodiff as ad
from tests.support.references import assert_same, check, finite_differences, wave
from tests.support.rules import (
    check_mistake,
    check_rule,
    check_values,
    interpreted,
)

RNG = np.random.default_rng(0)
A, B, W = RNG.uniform(0.2, 2, (5, 3)), RNG.uniform(0.2, 2, (4, 3)), np.array([0.5, 2.0, 1.0])
V, QUATS, TIMES = np.array([0.3, -0.8, 0.5]), RNG.normal(size=(4, 4)), np.array([0, 1, 2.5, 4.0])
TURN, TURNS, ZERO = Rotation.from_rotvec([1.0, 0.4, -2.0]), Rotation.from_quat(QUATS), np.zeros(3)
TREE, COMPILED_TREE, SLERP = spatial.KDTree(A), spatial.cKDTree(A), Slerp(TIMES, TURNS)
WEIGHTED = ["euclidean", "sqeuclidean", "cityblock", "chebyshev", "minkowski", "cosine"]
WEIGHTED += ["correlation", "canberra", "braycurtis", "hamming"]
METRICS = [*WEIGHTED, "seuclidean", "mahalanobis", "jensenshannon"]
SEQUENCES = [a + b + c for a in "xyz" for b in "xyz" for c in "xyz" if a != b != c]
SEQUENCES += [seq.upper() for seq in SEQUENCES]
rotvec, quat = (lambda v: Rotation.from_rotvec(v)), (lambda q: Rotation.from_quat(q))


def forms(r):
    return r.as_quat(), r.as_matrix(), r.as_rotvec(), r.as_mrp(), r.as_euler("ZYX")


def with_a_store(q):
    r = quat(q)
    r[1] = TURN
    return r.as_quat()


def aligned(*args, **kwargs):
    r, *others = Rotation.align_vectors(*args, **kwargs)
    return r.as_quat(), *others


# A function, and its arguments. The suite differentiates the delicate ones, and `make fuzz` all.
CASES = {
    "cdist": (lambda a, b: [cdist(a, b, name) for name in METRICS], A, B),
    "pdist": (lambda a: [pdist(a, name) for name in METRICS], A),
    "weights": (lambda a, w: [cdist(a, B, name, w=w) for name in WEIGHTED], A, W),
    "orders": (lambda a, p: [pdist(a, "minkowski", p=q) for q in (p, 1, 3, np.inf)], A, 1.5),
    "scales": (lambda a, v: [pdist(a, "se", V=v), pdist(a, "mahal", VI=np.diag(v))], A, W),
    "coincident": (lambda a: [cdist(a, a), cdist(a, a, "minkowski", p=3), cdist(a, a, "cos")], A),
    "callable": (lambda a: cdist(a, B, lambda u, v: np.sum(u * v**2)), A),
    "callable of pairs": (lambda a: pdist(a, lambda u, v, s: s * u @ v, s=2.0), A),
    "named callable": (lambda a: pdist(a, distance.cityblock), A),
    "squareform": (lambda a: [squareform(pdist(a)), squareform(cdist(a, a))], A),
    "vectors": (lambda u, v: [getattr(distance, name)(u, v) for name in WEIGHTED], V, W),
    "options of vectors": (
        lambda u, v: [
            distance.minkowski(u, v, 3, w=v),
            distance.correlation(u, v, W, centered=False),
            distance.seuclidean(u, v, W),
            distance.mahalanobis(u, v, np.diag(W)),
        ],
        V,
        W,
    ),
    "divergence": (lambda a: distance.jensenshannon(a, A[::-1] ** 2, 2, axis=1, keepdims=True), A),
    "matrix": (lambda a: [spatial.distance_matrix(a, B, 3), spatial.minkowski_distance(a, V)], A),
    "hausdorff": (lambda a, b: distance.directed_hausdorff(a, b), A, B),
    "whiten": (lambda a: vq.whiten(a), A),
    "vq": (lambda a, b: vq.vq(a, b), A, B),
    "query": (lambda b: [TREE.query(b), COMPILED_TREE.query(b[0]), TREE.query(b, 7, p=1)], B),
    "traced tree": (lambda a, b: spatial.cKDTree(a).query(b, k=[2], distance_upper_bound=1), A, B),
    "periodic tree": (lambda a: spatial.KDTree(a, boxsize=2.1).query(a, k=3), A),
    "rotvec": (lambda v: forms(rotvec(v)), V),
    "identity": (lambda v: forms(rotvec(v)), ZERO),
    "squared angle": (lambda v: rotvec(v).magnitude() ** 2, ZERO),
    "quat": (lambda q: forms(quat(q)), QUATS),
    "conventions": (
        lambda q: Rotation.from_quat(q, scalar_first=True).as_quat(True, scalar_first=True),
        QUATS,
    ),
    "constructor": (lambda q: Rotation(q).as_rotvec(degrees=True), QUATS[0]),
    "mrp": (lambda v: Rotation.from_mrp(v).as_quat(), A),
    "rotation matrix": (lambda m: Rotation.from_matrix(m).as_quat(), TURNS.as_matrix()),
    "unit matrix": (lambda m: Rotation.from_matrix(m).as_rotvec(), np.eye(3)),
    "skewed matrix": (lambda m: Rotation.from_matrix(m).as_quat(), np.eye(3) + B[:3] / 5),
    "euler": (lambda a: Rotation.from_euler("ZXZ", a).as_euler("xzy", degrees=True), A),
    "sequences": (lambda q: [quat(q).as_euler(seq) for seq in SEQUENCES], QUATS[0]),
    "one angle": (lambda a: Rotation.from_euler("y", a, degrees=True).apply([1, 2, 3]), 30.0),
    "davenport": (lambda v: Rotation.from_davenport(np.eye(3), "intrinsic", v).as_quat(), V),
    "apply": (lambda q, b: [quat(q).apply(b, inverse=True), quat(q[0]).apply(b)], QUATS, B),
    "constant applied": (lambda v: [TURN.apply(v), TURNS.apply(v), TURN.apply(v[None])], V),
    "compose": (lambda v: (TURNS * rotvec(v).inv() * TURN).as_quat(), V),
    "power": (lambda q: [(quat(q) ** n).as_quat() for n in (0.75, -1, 0, 1)], QUATS),
    "magnitude": (lambda q: [quat(q).magnitude(), quat(q).approx_equal(TURN, 2.0)], QUATS),
    "mean": (lambda q, w: quat(q).mean(w).as_matrix(), QUATS, TIMES + 1),
    "mean of equals": (lambda a: rotvec(a).mean().as_rotvec(), np.zeros((2, 3))),
    "items": (lambda q: [r.as_quat() for r in (quat(q)[[2, 0]], *quat(q)[1:])], QUATS),
    "store": (with_a_store, QUATS),
    "join": (lambda v: Rotation.concatenate([rotvec(v), TURNS, Rotation.identity()]).as_quat(), V),
    "align": (lambda a, b, w: aligned(a, b, w, return_sensitivity=True), A[:4], B, TIMES + 1),
    "align one": (lambda a, b: aligned(a, b)[0], V, W),
    "align a primary": (lambda a: aligned(a, B, [1, np.inf, 2, 1]), A[:4]),
    "slerp": (lambda q, t: Slerp(t, quat(q))([0.5, 2.0, 3.1]).as_quat(), QUATS, TIMES),
    "constant slerp": (lambda t: SLERP(t).as_matrix(), 1.7),
}
DELICATE = ["coincident", "squared angle", "unit matrix"]
VARIANTS = [
    "pdist",
    "weights",
    "callable of",
    "identity",
    "unit",
    "squared",
    "mean of",
    "coincident",
    "sequences",
]
"""The beginnings of the names that only `make fuzz` runs."""
PACKAGE = ("tracer.frontend.scipy.spatial", "tracer.frontend.scipy.quantisation")
SPARSE = np.array([[0, 1, 2], [0, 3, 0], [0, 0, 0.0], [-1, 2, 1]])
LOCKED = np.array([[0.3, angle, -0.5] for angle in (0, np.pi / 2, -np.pi / 2, np.pi)])
EDGES = {
    "zeros": (lambda a: [pdist(a, name) for name in (*WEIGHTED, "js")], SPARSE),
    "single precision": (lambda a: [cdist(a, a), distance.cosine(a[0], a[1])], np.float32(A)),
    "one point": (lambda a: squareform(pdist(a)), A[:1]),
    "half turns": (lambda q: [quat(q).as_quat(True), quat(q).as_rotvec()], -np.eye(4)),
    "small angles": (lambda v: rotvec(v).as_rotvec() / v, np.outer([1e-200, 0.03, 0.06], V)),
    "traced power": (lambda n: (rotvec(n * V) ** n).as_quat(), 0.75),
    "opposite": (lambda v: aligned(v, -v)[0], V),
    "sequences": (lambda q: [quat(q).as_euler(seq) for seq in SEQUENCES[::5]], QUATS),
}
MISTAKES = {
    "columns": (lambda a: cdist(a, B.T), A),
    "negative weights": (lambda w: cdist(A, B, w=w), V),
    "asymmetric": (lambda a: squareform(a), A[:3]),
    "length": (lambda v: squareform(v), TIMES),
    "zero norm": (lambda q: quat(q).as_quat(), np.zeros(4)),
    "sequence": (lambda v: Rotation.from_euler("xYz", v).as_quat(), V),
    "single": (lambda v: len(rotvec(v)), V),
    "late": (lambda t: SLERP(t).as_quat(), 5.0),
}


@pytest.mark.breadth
def test_values_of_every_function():
    check_values({k: x for k, x in CASES.items() if not k.startswith(tuple(VARIANTS))}, PACKAGE)


@pytest.mark.parametrize(
    "name", [x if x in DELICATE else pytest.param(x, marks=pytest.mark.exhaustive) for x in CASES]
)
def test_derivatives(name):
    check_rule(*CASES[name])


@pytest.mark.parametrize("name", EDGES)
def test_edges(name):
    f, *args = EDGES[name]
    assert_same(interpreted(f, *args)(*args), f(*args))


@pytest.mark.parametrize("name", MISTAKES)
def test_mistakes_raise_as_in_scipy(name):
    check_mistake(*MISTAKES[name])


@pytest.mark.filterwarnings("ignore:Gimbal lock")
@pytest.mark.parametrize("seq", ["zxz", "YZY", "xyz", "XZY"])
def test_gimbal_lock(seq):
    def f(angles):
        return Rotation.from_euler(seq, angles).as_euler(seq)

    assert_same(interpreted(f, LOCKED)(LOCKED), f(LOCKED), 1e-10)


def test_a_rotation_that_is_returned_works_as_scipys():
    r = interpreted(rotvec, V)(V)
    assert isinstance(r, Rotation)
    assert_same(
        forms(TURN * r * r.reduce(TURNS)), forms(TURN * rotvec(V) * rotvec(V).reduce(TURNS))
    )


def test_a_rotation_in_a_compiled_loop():
    def f(rates):
        r, t = Rotation.identity(), 0.0
        for _ in range(40):
            r = r * (Rotation.from_mrp(rates * t) if t < rates[2] else TURN.inv())
            t += 0.03
        return cdist(r.apply(B), A).sum() + TREE.query(r.apply(B))[0].sum()

    found = ad.compile(ad.grad(f))(V)
    np.testing.assert_allclose(found, finite_differences(f, (V,))[0], 1e-6)


@pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")
def test_a_list_of_neighbours_from_traced_points():
    def energy(x):
        i, j = spatial.KDTree(x).query_pairs(1.0, output_type="ndarray").T
        return np.sum((x[i] - x[j]) ** 4) + x[spatial.cKDTree(x).query_ball_point(x[0], 1)].sum()

    check(energy, wave(8, 3))


def test_distances_in_single_precision():
    def f(u, v, weights):
        return (
            distance.euclidean(u, v),
            distance.mahalanobis(u, v, weights),
            distance.canberra(u, v),
        )

    args = [x.astype(np.float32) for x in (wave(3), wave(3, phase=1), np.eye(3))]
    assert_same(interpreted(f, *args)(*args), f(*args), 1e-6)


def test_the_diagonal_of_pdist_needs_no_strong_zeros():
    with ad.with_config(strong_zero=False):
        check_rule(distance.pdist, wave(4, 2), order=1)
