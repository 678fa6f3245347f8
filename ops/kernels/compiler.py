"""From LLVM IR to a function that Python can call."""

import ctypes
import functools
import struct
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import llvmlite
import llvmlite.binding as llvm

from ops.kernels import cache
from ops.kernels.compiling import LOCK

ENTRY_POINT = "kernel"
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)


@dataclass(frozen=True)
class Target:
    """A processor, in LLVM's words."""

    triple: str
    cpu: str
    features: str

    @property
    def vector_bytes(self) -> int:
        features = self.features.split(",")
        return 64 if "+avx512f" in features else 32 if "+avx" in features else 16

    @property
    def vector_registers(self) -> int:
        return 32 if self.vector_bytes == 64 or not self.triple.startswith("x86") else 16

    @property
    def attributes(self) -> str:
        """A large frame must touch each page of the stack. On Windows, the system's `__chkstk` does that.

        Unless the stack is aligned, vectors on it lie across cache lines.
        """
        probe = "" if "windows" in self.triple else '"probe-stack"="inline-asm"'
        return f'attributes #0 = {{ nounwind "no-builtins" alignstack={self.vector_bytes} {probe} }}'


@functools.cache
def host() -> Target:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # some Arm systems do not list them; the processor's name then implies them
        features = ""
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def object_code(source: str, target: Target, is_movable: bool = False) -> bytes:
    """Compile the IR in `source` to an object file for `target`. Movable code has no absolute address."""
    machine = _machine(target, is_movable)
    module = llvm.parse_assembly(f"{source}\n{target.attributes}")
    module.triple = target.triple
    module.data_layout = str(machine.target_data)
    module.verify()
    # The IR comes vectorised and factored, so putting its variables into registers is all it needs.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(module))


def stored_code(source: str, target: Target, is_movable: bool = False) -> bytes:
    """The same, through the cache."""
    key = (
        f"{llvmlite.__version__} {llvm.llvm_version_info} {target} {target.attributes} {is_movable}\n{source}"
    )
    return cache.fetch(key, lambda: object_code(source, target, is_movable))


class Kernel:
    """Machine code for this processor. It takes 64-bit integers, addresses included, and returns one."""

    def __init__(self, source: str) -> None:
        with LOCK:
            code = stored_code(source, target := host())
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(target))
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
            self.address: int = self._engine.get_function_address(ENTRY_POINT)
        self._function = _SIGNATURE(self.address)

    def __call__(self, *arguments: int) -> int:
        return self._function(_packer(len(arguments))(*arguments))


@functools.cache
def _packer(count: int) -> Callable[..., bytes]:
    return struct.Struct(f"{count}q").pack


class Recipe:
    """A kernel for any processor: `write` takes the `arguments` and a `Target`, and gives its IR."""

    def __init__(self, write: Callable[..., str], *arguments: Hashable) -> None:
        self._write, self.arguments, self._parts = write, arguments, (write, *arguments)
        self._hash = hash(self._parts)

    def source(self, target: Target) -> str:
        return self._write(*self.arguments, target)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recipe) and self._parts == other._parts


@functools.cache
def loaded(recipe: Recipe) -> Kernel:
    return Kernel(recipe.source(host()))


def _machine(target: Target, is_movable: bool = False) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    model: dict[str, object] = {"reloc": "pic", "codemodel": "small"} if is_movable else {"jit": True}
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, **model
    )
