import numpy as np

from lowering.passes.rule_table import RuleTable
from tracer import ops
from tracer.ir import Trait


def test_rules_are_found_by_op_and_by_trait_whenever_they_were_added():
    table = RuleTable()
    table.register(ops.sin)(lambda x: np.sin(x))
    assert [rule(0.0) for rule in table[ops.sin]] == [0.0] and table[ops.cos] == []
    table.register(Trait.ELEMENTWISE)(lambda op, x: op)
    assert [rule(0.0) for rule in table[ops.sin]] == [0.0, ops.sin]
    assert [rule(0.0) for rule in table[ops.cos]] == [ops.cos]
    assert table[ops.reduce_sum] == []
