"""Like ops on small arrays become one, with the same values and derivatives."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, seed, settings

import autodiff as ad
from lowering.passes.optimiser import optimise
from lowering.passes.packing import Pack, transform
from lowering.runtime import back_ends
from lowering.runtime.inspection import traced_region
from tests.support.programs import Program, assert_all_agree, programs
from tests.support.references import assert_gradients, assert_same, wave
from tracer import ops
from tracer.control.rolling import Loop
from tracer.ir import evaluate

pytestmark = pytest.mark.filterwarnings("ignore::autodiff.PerformanceWarning")


@pytest.fixture
def always(monkeypatch):
    monkeypatch.setattr(transform, "FEWEST_OPS", 0)
    monkeypatch.setattr(transform, "LEAST_GAIN", 0)
    ad.clear_cache()
    yield
    ad.clear_cache()


def optimised(f, *args):
    return Pack().run(optimise(traced_region(f, args)))


def counts(region):
    return Counter(node.op for node in region.walk())


def tree(pose):
    frames = {-1: np.eye(3)}
    for i in range(len(pose)):
        c, s = np.cos(pose[i, 0]), np.sin(pose[i, 0])
        local = np.array([[c, -s, pose[i, 1]], [s, c, 0.5 * i], [0, 0, 1]])
        frames[i] = frames[-1 if i % 3 == 0 else i - 1] @ local
    return np.array([frames[i][:2, 2] for i in range(len(pose))])


def tree_loss(pose):
    return np.sum(tree(pose) ** 2)


def determinant(a):
    if len(a) == 1:
        return a[0, 0]
    return sum((-1) ** j * a[0, j] * determinant(np.delete(a[1:], j, 1)) for j in range(len(a)))


def test_a_tree_has_ops_for_each_level_and_not_for_each_joint():
    few, many = (optimised(ad.grad(tree_loss), wave(n, 2)) for n in (18, 36))
    assert counts(few) == counts(many)
    assert counts(many)[ops.sin] == 1
    pose = wave(18, 2)
    (jacobian,) = ad.compile(lambda x: ad.jacobian(tree, x))(pose)
    gradient = np.tensordot(2 * tree(pose), jacobian, 2)
    assert_gradients([gradient], tree_loss, [pose])
    assert_same(evaluate(few, [pose]), [gradient])


def test_equal_minors_are_computed_once():
    a = wave(5, 5)
    region = optimised(determinant, a)
    products = sum(node.results[0].size for node in region.nodes if node.op is ops.multiply)
    assert len(region.nodes) < 80
    assert products < 5 * 2**4 + 25  # and not 325
    assert_same(evaluate(region, [a])[0][()], np.linalg.det(a))


def test_a_bare_recursion_needs_no_xla(monkeypatch):
    monkeypatch.setattr(back_ends, "Executable", None)
    a = wave(5, 5)
    assert_same(ad.grad(determinant)(a), np.linalg.det(a) * np.linalg.inv(a).T)


def test_a_recursion_stops_trying_to_roll(monkeypatch):
    def by_lists(rows):
        total = 0.0 if rows else 1.0
        for j in range(len(rows)):
            total += (-1) ** j * rows[0][j] * by_lists([r[:j] + r[j + 1 :] for r in rows[1:]])
        return total

    attempts, roll, a = [], Loop.roll, wave(4, 4)
    monkeypatch.setattr(Loop, "roll", lambda self: attempts.append(1) or roll(self))
    region = traced_region(lambda a: by_lists([list(row) for row in a]), (a,))
    assert_same(evaluate(region, [a])[0][()], np.linalg.det(a))
    assert len(attempts) <= 10


def test_a_wide_recursion_is_not_copied_for_each_level():
    def by_slices(a):
        total = 0.0 if len(a) else 1.0
        for j in range(len(a)):
            total += (-1) ** j * a[0, j] * by_slices(np.delete(a[1:], j, 1))
        return total

    a = wave(6, 6)
    region = traced_region(by_slices, (a,))
    assert counts(region)[ops.loop] <= 10
    assert_same(evaluate(optimise(region), [a])[0][()], np.linalg.det(a))


def test_a_chain_is_left_alone():
    @ad.with_config(auto_trace=False)
    def chain(x):
        for _ in range(120):
            x = np.sin(x) * x
        return x

    region = optimise(traced_region(chain, (wave(3),)))
    assert Pack().run(region) is region


def test_a_large_batch_is_left_to_fuse():
    region = optimise(traced_region(ad.vmap(ad.grad(tree_loss)), (wave(100, 18, 2),)))
    assert not counts(Pack().run(region))[ops.gather]


def test_an_inactive_lane_does_not_poison_the_others(always):
    poison = np.full((2, 2), np.inf)

    def f(a, b):
        used, unused = a @ b, a @ poison
        return np.sum(used) + np.sum(np.where(unused > 0, b, 0.0)), a @ (poison * 2)

    a, b = np.abs(wave(2, 2)), wave(2, 2, phase=1)
    region = optimised(lambda *xs: ad.withgradient(f, *xs).grad, a, b)
    assert_gradients(evaluate(region, [a, b]), lambda *xs: f(*xs)[0], [a, b])


def test_checks_keep_their_order(always):
    def f(x, i, j):
        return np.sin(x[i]) + np.sin(np.cos(x)[j])

    region = optimised(ad.grad(f), wave(3), np.int64(0), np.int64(0))
    with pytest.raises(IndexError, match="index 5"):
        evaluate(region, [wave(3), np.int64(5), np.int64(7)])


def test_sums_keep_their_order_if_they_must(always):
    def f(x):
        return np.sum(x[0]) * np.sum(x[1])

    assert counts(optimised(f, wave(2, 5)))[ops.reduce_sum] == 1
    assert counts(optimised(ad.with_config(reassociate=False)(f), wave(2, 5)))[ops.reduce_sum] == 2


def test_second_derivatives(always):
    pose, v = wave(6, 2), wave(6, 2, phase=1)
    (hessian,) = evaluate(optimised(lambda x: ad.hessian(tree_loss, x), pose), [pose])
    gradient = optimised(ad.grad(tree_loss), pose)
    ahead, behind = (evaluate(gradient, [pose + step * v])[0] for step in (1e-6, -1e-6))
    assert_same(np.tensordot(hessian, v, 2), (ahead - behind) / 2e-6, 1e-6)


def test_random_programs_that_run_three_times(always, pytestconfig):
    count, first = map(pytestconfig.getoption, ("--programs", "--first-seed"))

    @seed(first)
    @settings(max_examples=max(count // 15, 1))
    @given(programs())
    def agree(program):
        thrice = program.source.replace("def f(", "def once(") + (
            "def f(x, y, z, n):\n"
            "    runs = [once(np.array(v), y.copy(), z.copy(), n) for v in (x, x * 1.001, x)]\n"
            "    return runs[0] + runs[1] + runs[2]\n"
        )
        assert_all_agree(Program(thrice, program.args), on_xla=count > 30)

    agree()
