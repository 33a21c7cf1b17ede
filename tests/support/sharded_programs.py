"""JAX functions of `x[8, 4]` and `w[4, 4]` that need four devices."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

LINE = jax.make_mesh((4,), ("i",), (AxisType.Auto,))
GRID = jax.make_mesh((2, 2), ("a", "b"), (AxisType.Auto,) * 2)
FLAT = jax.make_mesh((1, 4), ("a", "b"), (AxisType.Auto,) * 2)
EXPLICIT = jax.make_mesh((2, 2), ("a", "b"), (AxisType.Explicit,) * 2)
ROWS, ALL = P("i"), P()
RING = [(i, (i + 1) % 4) for i in range(4)]
PROGRAMS = {}


def program(f):
    PROGRAMS[f.__name__] = f
    return f


def manual(out, mesh=LINE, ins=(ROWS, ALL), **options):
    def register(body):
        mapped = jax.shard_map(body, mesh=mesh, in_specs=ins, out_specs=out, **options)
        return program(functools.wraps(body)(lambda x, w: mapped(x, w)))

    return register


@manual(ALL)
def data_parallel(x, w):
    return lax.pmean(jnp.mean(jnp.tanh(x @ w) ** 2), "i")


@manual((ROWS,) * 6)
def every_collective(x, w):
    y = jnp.sin(x @ w) * (1 + lax.axis_index("i"))
    return (
        lax.all_gather(y, "i", axis=1, tiled=True) ** 2,
        lax.all_gather(y, "i", axis=1),
        lax.psum_scatter(y, "i", scatter_dimension=1, tiled=True) ** 2,
        lax.all_to_all(y, "i", 1, 0, tiled=True),
        lax.ppermute(y, "i", RING) * y,
        lax.ppermute(y, "i", [(0, 2), (3, 0)]) + y,
    )


@manual((ROWS,) * 4)
def untiled(x, w):
    y = jnp.sin(x @ w)
    sums = lax.psum((y, w * y[0]), "i")
    return lax.psum_scatter(y, "i", scatter_dimension=1), lax.all_to_all(y.T, "i", 0, 0), *sums


@manual((ROWS,) * 5, check_vma=False)
def groups(x, w):
    y = jnp.sin(x @ w)
    return (
        lax.psum(y, "i", axis_index_groups=[[0, 1], [2, 3]]),
        lax.pmean(y, "i", axis_index_groups=[[0, 3], [2, 1]]),
        lax.all_gather(y, "i", axis_index_groups=[[3, 0], [1, 2]], tiled=True),
        lax.psum_scatter(y, "i", axis_index_groups=[[2, 0], [3, 1]], tiled=True),
        lax.all_to_all(y, "i", 1, 0, axis_index_groups=[[1, 2], [3, 0]], tiled=True),
    )


@manual(ROWS)
def extrema(x, w):
    y = x @ w
    fixed = lax.stop_gradient(y)  # JAX has no derivative of these
    return jnp.exp(y - lax.pmax(fixed, "i")) * lax.pmin(fixed, "i")


@manual((P("a"), P(("a", "b")), P("b", "a"), P(None, ("b", "a"))), GRID, (P("a", "b"), P("b")))
def two_axes(x, w):
    y = jnp.sin(x @ w)
    return (
        lax.psum(y, "b") ** 2 * lax.axis_index("a").astype(y.dtype),
        lax.all_gather(y, ("b", "a"), tiled=True) * lax.axis_index(("b", "a")),
        lax.all_to_all(y, ("b", "a"), 0, 1, tiled=True),
        lax.ppermute(lax.psum_scatter(y, "a", tiled=True), ("a", "b"), RING[:3]),
    )


@manual((ALL, P("b")), GRID, (P(("b", "a")), ALL), check_vma=False)
def unchecked(x, w):
    y = lax.all_gather(jnp.sin(x @ w), "a", tiled=True)
    agreed = y * lax.axis_index("b")
    return lax.psum(y, "b") ** 2 + lax.psum(w, "a"), agreed


def along_b(x, w):
    return lax.psum(jnp.sin(x @ w) * (1 + lax.axis_index("b")), "b")


def along_a(y):
    return y * lax.psum(y, "a") * (2 + lax.axis_index("a"))


@manual(P("a"), GRID, (P("a"), ALL), axis_names={"a"})
def nested(x, w):
    inner = jax.shard_map(along_b, in_specs=(P(None, "b"), P("b")), out_specs=ALL, axis_names={"b"})
    return along_a(inner(x, w))


@manual(P("a"), GRID, (P("a"), ALL), axis_names={"a"})
def partly_manual(x, w):
    y = lax.with_sharding_constraint(jnp.sin(x @ w), P(None, "b"))
    return y * lax.psum(y, "a")


@manual(P("a"), FLAT, (P("a"), ALL), axis_names={"a"})
def axis_of_one(x, w):
    return lax.psum(jnp.sin(x @ w), "a") + lax.ppermute(x, "a", [(0, 0)])


@manual((ROWS, ROWS))
def in_control_flow(x, w):
    def step(y, row):
        y = jnp.sin(lax.ppermute(y, "i", RING) * row)
        return y, lax.psum(y.sum(), "i")

    y, sums = lax.scan(step, x, w)
    y = lax.cond(sums[0] > 0, lambda: y * lax.psum(y, "i"), lambda: y + lax.pmean(y * y, "i"))
    w = lax.pcast(w, "i", to="varying")  # inside a branch, its transpose would deadlock JAX
    return lax.cond(lax.axis_index("i") % 2 == 0, lambda: jnp.cos(y @ w), lambda: y), sums * y[0]


@program
def constrained(x, w):
    y = lax.with_sharding_constraint(x @ w, NamedSharding(GRID, P("b", "a")))
    return jnp.sin(y).sum(0)


@program
def pmapped(x, w):
    def each(x, w):
        return jnp.sin(x @ w) * lax.psum(x, "i") * lax.axis_index("i")

    return jax.pmap(each, "i", in_axes=(0, None))(x.reshape(4, 2, 4), w)


def explicit(x, w):
    """It needs `EXPLICIT` to be set."""
    x, w = jax.reshard(x, P("a", "b")), jax.reshard(w, P("b"))
    terms = jnp.dot(jnp.sin(x), w, out_sharding=P("a", unreduced={"b"}))
    total = jax.shard_map(lambda t: lax.psum(t, "b") ** 2, out_specs=P("a"))(terms)
    unreduced = jax.shard_map(
        lambda x, w: lax.pcast(x @ w, "b", to="unreduced"), out_specs=P("a", unreduced={"b"})
    )(x, w)
    return jax.reshard(total * jax.reshard(unreduced, P("a")), ALL)


def with_rule(forward, backward):
    f = jax.custom_vjp(forward)
    f.defvjp(lambda *xs: (forward(*xs), xs), lambda xs, d: backward(d, *xs))
    return f


RULED = {
    "extrema",
    "rules_for_one_device",
    "rules_for_totals",
    "tangent_rule",
    "own_solves",
    "conjugate_gradients",
}
"""Those with a rule or a `stop_gradient`, which only `from_jax` sees."""


@manual(ALL, ins=(ALL, P(None, "i")), check_vma=False)
def rules_for_one_device(x, w):
    """The two halves of a tensor-parallel layer, and a rule that is not linear in its seed."""
    enter = with_rule(lambda x: x, lambda d, x: (lax.psum(d, "i"),))
    leave = with_rule(lambda y: lax.psum(y, "i"), lambda d, y: (d,))
    squash = with_rule(lambda x: x, lambda d, x: (jnp.tanh(d),))
    return jnp.sin(leave(jnp.tanh(enter(squash(x)) @ w) @ w.T))


@manual(ALL)
def rules_for_totals(x, w):
    product = with_rule(jnp.dot, lambda d, x, w: (d @ w.T, 2 * lax.psum(x.T @ d, "i")))
    squash = with_rule(lambda x: x, lambda d, x: (jnp.tanh(d),))
    return jnp.sin(squash(lax.psum(jnp.sin(product(x, squash(w))), "i")))


@manual(ROWS)
def tangent_rule(x, w):
    @jax.custom_jvp
    def spread(y):
        return lax.ppermute(y, "i", RING) * lax.psum(y, "i")

    spread.defjvps(lambda t, _, y: lax.ppermute(t, "i", RING) * y + lax.psum(t * y, "i"))
    return spread(jax.nn.relu(x @ w) + jax.nn.softplus(w[0]))


@manual(ROWS)
def own_solves(x, w):
    return jnp.linalg.solve(w + 3 * jnp.eye(4), x.T).T


@manual(ALL, check_vma=False)
def conjugate_gradients(x, w):
    def normal(v):
        return v + lax.psum(x.T @ (x @ v), "i")

    return jax.scipy.sparse.linalg.cg(normal, w[0], tol=1e-14)[0]


def reference(name):
    """JAX cannot reverse nested regions, so one region over both axes stands for them."""
    if name != "nested":
        return PROGRAMS[name]
    specs = {"in_specs": (P("a", "b"), P("b")), "out_specs": P("a")}
    return jax.shard_map(lambda x, w: along_a(along_b(x, w)), mesh=GRID, **specs)
