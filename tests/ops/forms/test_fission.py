from ops.forms import total
from ops.forms.cpu.fission import loops
from ops.forms.expression import evaluation_order, load
from ops.forms.program import Program


def test_outputs_part_only_if_what_they_share_overflows_the_registers():
    shared = [load(0, at) for at in range(40)]
    formulas = [[total(each * load(1, output) for each in shared)] for output in range(2)]
    program = Program((), (), tuple(map(tuple, formulas)), 8)
    varying = set(evaluation_order(each[0] for each in formulas))
    assert loops(program, varying, registers=64) == [[0, 1]]
    assert sorted(loops(program, varying, registers=16)) == [[0], [1]]
