"""Writing one LLVM function as text.

llvmlite's own builder takes longer over a large kernel than loading it from the cache does.
"""

import itertools
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from ops.kernels.compiler import ENTRY_POINT, Target

FLOAT_TYPES = {torch.float32: "float", torch.float64: "double"}

Integer = str | int  # the name of an i64 value, or a literal


@dataclass(frozen=True)
class Lanes:
    """The type of `count` numbers side by side."""

    dtype: torch.dtype
    count: int = 1

    @classmethod
    def widest(cls, dtype: torch.dtype, target: Target) -> "Lanes":
        return cls(dtype, target.vector_bytes // dtype.itemsize)

    @property
    def element(self) -> str:
        return FLOAT_TYPES[self.dtype] if self.dtype.is_floating_point else f"i{8 * self.dtype.itemsize}"

    def __str__(self) -> str:
        return self.element if self.count == 1 else f"<{self.count} x {self.element}>"

    def constant(self, value: float) -> str:
        if self.dtype == torch.float32:  # LLVM wants a double that a float holds exactly
            (value,) = struct.unpack("f", struct.pack("f", value))
        literal = f"0x{struct.pack('>d', value).hex()}"
        return literal if self.count == 1 else f"splat ({self.element} {literal})"


class Writer:
    """Builds `i64 kernel(i64 arguments[])`. Methods that compute a value return its name."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._arguments = itertools.count()
        self._declarations: dict[str, None] = {}
        self._variables: list[str] = []
        self._body: list[str] = []

    def source(self, ignored: int = 0, result: Integer = 0) -> str:
        """The module, but for the target's attributes #0. Its function returns `result` at its end.

        It takes that many `ignored` addresses before that of its arguments.
        """
        header = f"define i64 @{ENTRY_POINT}({'ptr, ' * ignored}ptr %arguments) #0 {{"
        return "\n".join(
            [*self._declarations, header, *self._variables, *self._body, f"ret i64 {result}", "}"]
        )

    def statement(self, instruction: str) -> None:
        self._body.append(instruction)

    def value(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._body.append(f"{name} = {instruction}")
        return name

    def argument(self, kind: str = "i64") -> str:
        """The next argument, as an `i64` or a `ptr`."""
        return self.value(f"load {kind}, ptr {self.offset('i64', '%arguments', next(self._arguments))}")

    def variable(self, kind: Lanes | str) -> str:
        """The address of a local variable."""
        name = f"%v{next(self._numbers)}"
        self._variables.append(f"{name} = alloca {kind}")
        return name

    def integer(self, operation: str, left: Integer, right: Integer) -> str:
        return self.value(f"{operation} i64 {left}, {right}")

    def minimum(self, left: Integer, right: Integer) -> str:
        return self.value(f"select i1 {self.integer('icmp slt', left, right)}, i64 {left}, i64 {right}")

    def offset(self, element: str, address: str, elements: Integer) -> str:
        if elements == 0:
            return address
        return self.value(f"getelementptr {element}, ptr {address}, i64 {elements}")

    def load(self, lanes: Lanes, address: str, is_volatile: bool = False) -> str:
        """LLVM neither merges nor drops what `is_volatile`."""
        return self.value(f"load {'volatile ' * is_volatile}{lanes}, ptr {address}, align 1")

    def store(self, lanes: Lanes, value: Integer, address: str, is_volatile: bool = False) -> None:
        self.statement(f"store {'volatile ' * is_volatile}{lanes} {value}, ptr {address}, align 1")

    def accumulate(self, lanes: Lanes, value: str, address: str) -> None:
        self.store(lanes, self.add(lanes, self.load(lanes, address), value), address)

    def add(self, lanes: Lanes, left: str, right: str) -> str:
        return self.value(f"fadd contract {lanes} {left}, {right}")

    def multiply(self, lanes: Lanes, left: str, right: str) -> str:
        return self.value(f"fmul contract {lanes} {left}, {right}")

    def rsqrt(self, lanes: Lanes, value: str) -> str:
        return self.value(f"fdiv {lanes} {lanes.constant(1)}, {self.function('sqrt', lanes, value)}")

    def function(self, name: str, lanes: Lanes, value: str) -> str:
        """One of LLVM's intrinsics of one argument, such as `floor`."""
        return self.value(f"call {self._intrinsic(name, lanes, f'{lanes}', f'{lanes}')}({lanes} {value})")

    def is_positive(self, lanes: Lanes, value: str) -> str:
        """As i1 values."""
        return self.value(f"fcmp ogt {lanes} {value}, {lanes.constant(0)}")

    def select(self, lanes: Lanes, condition: str, chosen: str, otherwise: str) -> str:
        """`condition` has an i1 for each lane."""
        truth = "i1" if lanes.count == 1 else f"<{lanes.count} x i1>"
        return self.value(f"select {truth} {condition}, {lanes} {chosen}, {lanes} {otherwise}")

    def limited(self, lanes: Lanes, value: str, limit: float) -> str:
        is_below = self.value(f"fcmp olt {lanes} {value}, {lanes.constant(limit)}")
        return self.select(lanes, is_below, value, lanes.constant(limit))

    def step(self, lanes: Lanes, value: str) -> str:
        return self.select(lanes, self.is_positive(lanes, value), lanes.constant(1), lanes.constant(0))

    def to_integer(self, lanes: Lanes, value: str) -> str:
        """Saturating, so that no number gives an undefined one."""
        name = self._intrinsic("fptosi.sat.i64", lanes, "i64", f"{lanes}")
        return self.value(f"call {name}({lanes} {value})")

    def broadcast(self, lanes: Lanes, scalar: str) -> str:
        if lanes.count == 1:
            return scalar
        first = self.value(f"insertelement {lanes} poison, {lanes.element} {scalar}, i32 0")
        return self.value(
            f"shufflevector {lanes} {first}, {lanes} poison, <{lanes.count} x i32> zeroinitializer"
        )

    def sum_lanes(self, lanes: Lanes, value: str) -> str:
        if lanes.count == 1:
            return value
        name = self._intrinsic("vector.reduce.fadd", lanes, lanes.element, f"{lanes.element}, {lanes}")
        return self.value(f"call reassoc {name}({lanes.element} -0.0, {lanes} {value})")

    def prefetch(self, address: str) -> None:
        self._declarations["declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"] = None
        self.statement(f"call void @llvm.prefetch.p0(ptr {address}, i32 0, i32 3, i32 1)")

    def return_if(self, condition: str, status: Integer) -> None:
        """Return `status` from the kernel if the i1 `condition` holds."""
        label = next(self._numbers)
        self._body += [f"br i1 {condition}, label %fail{label}, label %pass{label}"]
        self._body += [f"fail{label}:", f"ret i64 {status}", f"pass{label}:"]

    @contextmanager
    def rarely(self, condition: str) -> Iterator[None]:
        """Run what the block writes if the i1 `condition` holds, and keep it out of the usual path."""
        label, odds = next(self._numbers), '!prof !{!"branch_weights", i32 1, i32 1000}'
        self._body += [f"br i1 {condition}, label %rare{label}, label %usual{label}, {odds}", f"rare{label}:"]
        yield
        self._body += [f"br label %usual{label}", f"usual{label}:"]

    @contextmanager
    def loop(self, start: Integer, stop: Integer, step: int = 1) -> Iterator[str]:
        """Repeat what the block writes, like `for counter in range(start, stop, step)`."""
        if isinstance(start, int) and isinstance(stop, int) and start < stop <= start + step:
            yield f"{start}"  # registers are allotted better without a loop
            return
        label = next(self._numbers)
        self._body += [f"br label %enter{label}", f"enter{label}:", f"br label %test{label}", f"test{label}:"]
        counter = self.value(f"phi i64 [{start}, %enter{label}], [%next{label}, %again{label}]")
        running = self.integer("icmp slt", counter, stop)
        self._body += [f"br i1 {running}, label %body{label}, label %done{label}", f"body{label}:"]
        yield counter
        self._body += [
            f"br label %again{label}",
            f"again{label}:",
            f"%next{label} = add i64 {counter}, {step}",
        ]
        self._body += [f"br label %test{label}", f"done{label}:"]

    def _intrinsic(self, name: str, lanes: Lanes, result: str, parameters: str) -> str:
        suffix = f"{f'v{lanes.count}' if lanes.count > 1 else ''}f{8 * lanes.dtype.itemsize}"
        signature = f"{result} @llvm.{name}.{suffix}"
        self._declarations[f"declare {signature}({parameters})"] = None
        return signature
