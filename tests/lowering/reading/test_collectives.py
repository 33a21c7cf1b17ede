"""Collectives and Shardy's ops in forms that JAX does not write for a CPU. One device runs them."""

import numpy as np
import pytest

import autodiff as ad
from autodiff.interop.command import main
from tests.support.modules import function
from tests.support.references import assert_gradients, assert_same, wave, weighted

X = wave(4, 3)
CHANNEL = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>"
ROW = "tensor<1x3xf64>"


def body(op):
    return f"""({{ ^bb0(%u: tensor<f64>, %v: tensor<f64>):
      {op} : tensor<f64>
      stablehlo.return %w : tensor<f64> }})"""


SUM = body("%w = stablehlo.add %u, %v")


def groups(rows):
    return f"replica_groups = dense<{rows}> : tensor<{len(rows)}x{len(rows[0])}xi64>"


def on_rows(code, mesh='["i"=4]', axes='"i"', x=X):
    """A module in which each device makes `%y` of its row `%x`."""
    rows = f"[<@mesh, [{{{axes}}}, {{}}]>]"
    region = f"""%r = sdy.manual_computation(%a) in_shardings={rows} out_shardings={rows}
        manual_axes={{{axes}}} (%x: {ROW}) {{
      {code}
      sdy.return %y : {ROW}
    }} : ($a) -> $a"""
    return f"sdy.mesh @mesh = <{mesh}>\n" + function(region, [x], "$a")


def collective(name, attributes, region=""):
    return f'%y = "stablehlo.{name}"(%x) {region} {{{attributes}}} : ({ROW}) -> {ROW}'


def everywhere(row):
    return np.broadcast_to(row, X.shape)


GLOBAL = f"{CHANNEL}, use_global_device_ids"
PAIRS = "source_target_pairs = dense<[[0, 1], [1, 3]]> : tensor<2x2xi64>"
HALVES = """#stablehlo.replica_group_mesh_axes<mesh = @mesh,
    axes = [#stablehlo.axis_ref<name = "i", sub_axis_info = (1)2>]>"""
MEANINGS = {
    "a broadcast that leaves one out": (
        on_rows(collective("collective_broadcast", f"{groups([[2, 0, 1]])}, {CHANNEL}")),
        lambda x: x[[2, 2, 2, 2]] * [[1], [1], [1], [0]],
    ),
    "a product": (
        on_rows(
            collective(
                "all_reduce",
                f"{groups([[0, 1, 2, 3]])}, {GLOBAL}",
                body("%w = stablehlo.multiply %u, %v"),
            )
        ),
        lambda x: everywhere(x.prod(0)),
    ),
    "a maximum": (
        on_rows(
            collective(
                "all_reduce",
                f"{groups([[0, 3], [1, 2]])}, {GLOBAL}",
                body("%w = stablehlo.maximum %u, %v"),
            )
        ),
        lambda x: np.maximum(x, x[::-1]),
    ),
    "any body": (
        on_rows(
            collective(
                "all_reduce",
                f"{groups([[0, 1, 2, 3]])}, {GLOBAL}",
                body(
                    """%z = stablehlo.multiply %u, %v : tensor<f64>
                    %t = stablehlo.add %u, %v : tensor<f64>
                    %w = stablehlo.add %z, %t"""
                ),
            )
        ),
        lambda x: everywhere((1 + x).prod(0) - 1),
    ),
    "several operands": (
        on_rows(f"""%q = stablehlo.sine %x : {ROW}
          %t:2 = "stablehlo.all_reduce"(%x, %q) {SUM} {{{groups([[0, 1, 2, 3]])}, {GLOBAL}}}
            : ({ROW}, {ROW}) -> ({ROW}, {ROW})
          %y = stablehlo.multiply %t#0, %t#1 : {ROW}"""),
        lambda x: everywhere(x.sum(0) * np.sin(x).sum(0)),
    ),
    "the one replica": (on_rows(collective("all_reduce", groups([[0]]), SUM)), lambda x: x),
    "all partitions of the one replica": (
        on_rows(collective("all_reduce", f"{groups([[0]])}, {CHANNEL}", SUM)),
        lambda x: everywhere(x.sum(0)),
    ),
    "groups by a part of an axis": (
        on_rows(
            collective(
                "all_reduce",
                f"replica_groups = {HALVES}, {GLOBAL}",
                SUM,
            )
        ),
        lambda x: x + x[[2, 3, 0, 1]],
    ),
    "devices in another order": (
        on_rows(
            collective("collective_permute", f"{PAIRS}, {CHANNEL}"),
            '["a"=2, "b"=2], device_ids=[3, 0, 2, 1]',
            '"a", "b"',
        ),
        lambda x: x[[3, 0, 0, 1]] * [[1], [0], [0], [1]],
    ),
    "the numbers of the device": (
        on_rows(
            f"""%m = stablehlo.partition_id : tensor<ui32>
            %n = stablehlo.replica_id : tensor<ui32>
            %k = stablehlo.add %m, %n : tensor<ui32>
            %f = stablehlo.convert %k : (tensor<ui32>) -> tensor<f64>
            %g = stablehlo.broadcast_in_dim %f, dims = [] : (tensor<f64>) -> {ROW}
            %y = stablehlo.multiply %x, %g : {ROW}""",
            '["i"=4], device_ids=[3, 0, 2, 1]',
        ),
        lambda x: x * [[3], [0], [2], [1]],
    ),
    "ops that only place": (
        'sdy.mesh @mesh = <["i"=2, "j"=2]>\n'
        + function(
            """%0 = sdy.reshard %a <@mesh, [{"i"}, {}]> : $a
            sdy.sharding_group %0 group_id=0 : $a
            %1 = sdy.all_slice [{"j"}, {}] %0 out_sharding=<@mesh, [{"i", "j"}, {}]> : $a
            %2 = sdy.collective_permute %1 out_sharding=<@mesh, [{"j", "i"}, {}]> : $a
            %3 = sdy.all_gather [{"i"}, {}] %2 out_sharding=<@mesh, [{"j"}, {}]> : $a
            %4 = sdy.all_to_all [{"j"}: 0->1] %3 out_sharding=<@mesh, [{}, {"j"}]> : $a
            %5 = sdy.all_reduce {"i"} %4 out_sharding=<@mesh, [{}, {"j"}]> : $a
            %6 = sdy.propagation_barrier %5 allowed_direction=NONE : $a
            %r = sdy.named_computation<"twice">(%6) (%x: $a) {
              %c = sdy.constant dense<2.0> : $a
              %y = stablehlo.multiply %x, %c : $a
              sdy.return %y : $a
            } : ($a) -> $a""",
            [X],
            "$a",
        ),
        lambda x: 2 * x,
    ),
}


@pytest.mark.parametrize("name", MEANINGS)
def test_values_and_gradients(name):
    module, meaning = MEANINGS[name]
    assert_same(ad.hlo_call(module, X)[0], np.array(meaning(X)))
    gradients = ad.gradient(lambda x: weighted(ad.hlo_call(module, x)[0]), X)
    assert_gradients(gradients, lambda x: weighted(meaning(x)), [X])


def test_any_groups_and_pairs_on_a_mesh_of_three_axes():
    rng, x = np.random.default_rng(0), wave(12, 3)
    for trial, size in enumerate([2, 3, 4, 1, 2, 6]):
        ids = rng.permutation(12) if trial % 3 else np.arange(12)
        # Half of them follow the mesh's axes.
        order = rng.permutation(12) if trial < 3 else np.arange(12).reshape(2, 3, 2).T.ravel()
        places, mesh = order.reshape(-1, size), '["a"=2, "b"=3, "c"=2]'
        mesh += f", device_ids={ids.tolist()}" if trial % 3 else ""
        pairs = np.stack([places, np.roll(places, 1, 1)], -1).reshape(-1, 2)[trial % 2 :]
        listed = groups(ids[pairs].tolist()).replace("replica_groups", "source_target_pairs")
        sums, moved = np.zeros_like(x), np.zeros_like(x)
        sums[places], moved[pairs[:, 1]] = x[places].sum(1, keepdims=True), x[pairs[:, 0]]
        for code, expected in (
            (collective("all_reduce", f"{groups(ids[places].tolist())}, {GLOBAL}", SUM), sums),
            (collective("collective_permute", f"{listed}, {CHANNEL}"), moved),
        ):
            assert_same(ad.hlo_call(on_rows(code, mesh, '"a", "b", "c"', x), x)[0], expected)


def test_the_command(tmp_path, capsys):
    module, meaning = MEANINGS["several operands"]
    (path := tmp_path / "in.mlir").write_text(module)
    assert not main(["grad", str(path)])
    gradients = ad.hlo_call(capsys.readouterr().out, X, np.ones_like(X))
    assert_gradients(gradients, lambda x: meaning(x).sum(), [X])
    assert not main(["check", str(path)])


def alone(code, attributes=""):
    return f"module attributes {{{attributes}}} {{ {function(code, [X], '$a')} }}"


def reduced(attributes):
    return f'%r = "stablehlo.all_reduce"(%a) {SUM} {{{attributes}}} : ($a) -> $a'


NUMBER = "%n = stablehlo.{} : tensor<ui32>\n%r = stablehlo.sine %a : $a"
REFUSED = {
    "`stablehlo.all_reduce` refers to other devices": [
        alone(reduced(groups([[0, 1]]))),
        alone(reduced(groups([[0]])), "mhlo.num_replicas = 2 : i32"),
        alone(reduced("replica_groups = dense<> : tensor<0x0xi64>")),
        alone(reduced(f"{groups([[0, 1]])}, {GLOBAL}"), "mhlo.num_partitions = 2 : i32"),
        on_rows(
            collective("all_reduce", f"{groups([list(range(8))])}, {GLOBAL}", SUM), '["i"=4, "j"=2]'
        ),
    ],
    "`stablehlo.partition_id` refers": [
        alone(NUMBER.format("partition_id"), "mhlo.num_partitions = 2 : i32")
    ],
    "`stablehlo.replica_id` refers": [
        alone(NUMBER.format("replica_id"), "mhlo.num_replicas = 2 : i32")
    ],
    "groups of several sizes": [
        on_rows(collective("all_reduce", f"{groups([[0, 1, 2], [3, -1, -1]])}, {GLOBAL}", SUM))
    ],
    "`stablehlo.send` moves data": [
        alone(f"""%t = stablehlo.after_all : !stablehlo.token
          %u = "stablehlo.send"(%a, %t) {{{CHANNEL}, {PAIRS}}}
            : ($a, !stablehlo.token) -> !stablehlo.token
          %r = stablehlo.sine %a : $a""")
    ],
    **{
        f"`{target}` is": [alone(f'%r = stablehlo.custom_call @"{target}"(%a) : ($a) -> $a')]
        for target in ("SPMDFullToShardShape", "ragged_all_to_all", "all-reduce-start")
    },
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_has_no_meaning_is_refused_by_name(cause):
    for module in REFUSED[cause]:
        with pytest.raises(ad.ModuleError, match=cause) as caught:
            ad.hlo_call(module, X)
        assert "<module>" in str(caught.value)
