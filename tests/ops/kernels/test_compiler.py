import os

import llvmlite.binding as llvm
import pytest
import torch

from ops.forms import Buffer, Chain, Form, Index, Operand, exponential, rsqrt, sigmoid
from ops.forms.cpu import plan
from ops.forms.cpu.form_kernel import form_source
from ops.forms.cpu.linear_kernel import LinearShape, Role, linear_source, transpose_source
from ops.kernels.compiler import Kernel, Target, host, object_code
from tests.ops.forms.test_chain import Example, by_loops
from tests.support import ROOT, python

TARGETS = {
    "neon": (Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"), 183),
    "sse2": (Target("x86_64-unknown-linux-gnu", "x86-64", ""), 62),
    "avx512": (Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx,+avx512f"), 62),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", TARGETS)
def test_kernels_compile_for_other_processors(name, dtype):
    target, elf_machine = TARGETS[name]
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    program = Example(21).chain._steps[0].program
    sources = [
        form_source(program, (False, True), (False, False, True), dtype, target),
        transpose_source(8, 20, dtype, target),
    ]
    sources += [linear_source(LinearShape((1, 3), 21, 50, 0.5), role, False, dtype, target) for role in Role]
    for source in sources:
        code = object_code(source, target)
        assert (code[:4], code[18]) == (b"\x7fELF", elf_machine)


@pytest.mark.parametrize("name", TARGETS)
def test_code_laid_out_for_other_vector_widths_is_right(name, monkeypatch):
    """The IR is written for the other processor's registers, and compiled for this one."""
    monkeypatch.setattr(plan, "loaded", lambda recipe: Kernel(recipe.source(TARGETS[name][0])))
    example = Example(21)
    floats, indices = example.tensors()
    found, expected = example(floats, indices), example(floats, indices, reference=True)
    torch.testing.assert_close(found, by_loops(floats, indices))
    torch.testing.assert_close(*(torch.autograd.grad(each[0].sum(), floats) for each in (found, expected)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", [*TARGETS, "host"])
def test_a_form_without_channels_takes_several_items_at_once(name, dtype, monkeypatch):
    """Its operands are gathered, scattered with repeats, and no whole number of blocks wide."""
    target = TARGETS[name][0] if name in TARGETS else host()
    monkeypatch.setattr(plan, "loaded", lambda recipe: Kernel(recipe.source(target)))
    x, table, index = Buffer("items", (7,)), Buffer("rows", (5,)), Index("items")

    def rule(x, row):
        y = [
            exponential(-a * a) * rsqrt(1 + b * b) + sigmoid(a * b)
            for a, b in zip(x * 2, row * 3, strict=False)
        ]
        return [y[:9], y[9:]]

    operands = (
        [Operand(7, None, False), Operand(5, 0, False)],
        [Operand(9, None, False), Operand(5, 0, False)],
    )
    several = Form(*operands, rule)
    source = form_source(several.program, (True, False), (False,), dtype, target)
    assert f"<{target.vector_bytes // dtype.itemsize} x " in source
    chain = Chain(several(x, table, indices=[index], rows="rows"))
    tensors = {
        x: torch.randn(53, 7, dtype=dtype),
        table: torch.randn(4, 5, dtype=dtype),
        index: torch.arange(53) % 4,
    }
    torch.testing.assert_close(chain(tensors), chain(tensors, reference=True))


def test_the_host_has_vectors():
    assert host().vector_bytes in (16, 32, 64)


@pytest.mark.slow
def test_a_new_process_needs_no_compiler_and_reuses_the_cache(tmp_path):
    script = """
import sys, torch
from tests.ops.forms.test_chain import Example, by_loops
example = Example(6, with_gradient=True)
torch.testing.assert_close(example(*example.tensors())[:2], by_loops(*example.tensors()))
"""
    environment = os.environ | {"PATH": "", "OPS_CACHE_DIR": str(tmp_path / "cache")}
    listings = []
    for _ in range(2):
        finished = python("-c", script, env=environment, cwd=ROOT)
        assert finished.returncode == 0, finished.stderr
        listings.append({path: path.stat().st_mtime_ns for path in (tmp_path / "cache").iterdir()})
    assert listings[0] and listings[0] == listings[1]
