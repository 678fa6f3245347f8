"""What can be known of Windows and macOS from here."""

import struct
from itertools import product

import llvmlite.binding as llvm
import pytest
import torch

from forcefield.data import read
from forcefield.data.batch import Batch
from forcefield.data.verlet import _filtering
from forcefield.model.evaluator import _summing
from ops.forms.cpu import driver, plan
from ops.kernels import row_source, threads
from ops.kernels.compiler import Target, host, loaded, object_code
from ops.kernels.writer import FLOAT_TYPES
from tests.support import SAMPLES, random_potential

# Each target, and what its system exports. On Windows llvmlite asks for ELF, which LLVM can load there.
TARGETS = {
    "windows": (Target("x86_64-pc-windows-msvc-elf", "haswell", "+avx,+avx2,+fma"), {"__chkstk"}),
    "macos": (Target("arm64-apple-darwin23", "apple-m1", "+neon"), set()),
}


def undefined_symbols(code):
    if code.startswith(b"\x7fELF"):
        sections = {each.name(): each.data() for each in llvm.ObjectFileRef.from_data(code).sections()}
        names, symbols = sections[b".strtab"], struct.iter_unpack("<I2xH16x", sections[b".symtab"])
    else:  # Mach-O
        at = 32
        while (command := struct.unpack_from("<6I", code, at))[0] != 2:  # LC_SYMTAB
            at += command[1]
        first, count, start = command[2:5]
        names, symbols = code[start:], struct.iter_unpack("<IxB10x", code[first : first + 16 * count])
    return {names[at:].partition(b"\0")[0].decode() for at, section in symbols if at and not section}


@pytest.fixture(scope="module")
def recipes():
    """The functions and arguments that give the kernels of a training step, and those of the public ops."""
    found = {}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            plan, "loaded", lambda recipe: found.setdefault((recipe.source, (host(),)), loaded(recipe))
        )
        frames = read(SAMPLES / "ethanol_test.xyz")[:1]
        # Every form of the model, at a low degree, which compiles sooner. Its own cutoff gives it new plans.
        potential = random_potential(frames, "reference", max_degree=1, cutoff=4.9).float()
        potential.use_backend("auto")
        potential.evaluate(Batch.of([potential.prepare(frames[0])])).forces.square().sum().backward()
        patch.setattr(threads, "Kernel", lambda source: found.setdefault((str, (source,))))
        threads._worker.__wrapped__(2)
    for function, dtype in product([driver.zeroing, driver.merging, _filtering, _summing], FLOAT_TYPES):
        found[function, (dtype, host())] = None
    found[driver.cutting, (host(),)] = None
    operations, target = ["gather", "assign", "sum", "prod", "amax", "amin"], TARGETS["macos"][0]
    rows = product(operations, [torch.float32, torch.float64, torch.int8], [3, None], [torch.int32], [target])
    return [
        *found,
        *((row_source.row_source, each) for each in rows),
        (row_source.flatten_source, (2, torch.int64)),
    ]


@pytest.mark.parametrize("name", TARGETS)
def test_every_kernel_compiles_and_calls_only_what_the_system_has(name, recipes):
    target, exported = TARGETS[name]
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    called = set()
    for function, arguments in recipes:
        source = function(*(target if isinstance(each, Target) else each for each in arguments))
        called |= undefined_symbols(object_code(source, target))
    assert len(recipes) > 100
    assert called <= exported
    calling = "declare void @abort()\ndefine void @kernel() #0 {\ncall void @abort()\nret void }"
    assert {each.lstrip("_") for each in undefined_symbols(object_code(calling, target))} == {"abort"}


def test_on_windows_the_runtime_is_sought_in_the_file_that_torch_brings(tmp_path, monkeypatch):
    from ops.kernels.openmp import library_path

    monkeypatch.setattr(torch._C, "__file__", str(extension := tmp_path / "_C.pyd"))
    assert library_path("win32") == extension
    (tmp_path / "lib").mkdir()
    (runtime := tmp_path / "lib" / "libiomp5md.dll").touch()
    assert (library_path("win32"), library_path("darwin")) == (runtime, extension)
