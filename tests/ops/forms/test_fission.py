from ops.forms import total
from ops.forms.cpu.fission import loops
from ops.forms.expression import evaluation_order, load


def test_outputs_part_only_if_what_they_share_overflows_the_registers():
    shared = [load(0, at) for at in range(40)]
    formulas = [[total(each * load(1, output) for each in shared)] for output in range(2)]
    varying = set(evaluation_order(each[0] for each in formulas))
    assert loops(formulas, varying, registers=64) == [[0, 1]]
    assert sorted(loops(formulas, varying, registers=16)) == [[0], [1]]
