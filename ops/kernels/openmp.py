"""The OpenMP runtime that torch has loaded."""

import ctypes
import os
import sys
from pathlib import Path

import torch

_SOFT_PAUSE = 1  # omp_pause_soft


class _Place(ctypes.Structure):
    """`ident_t`: where in the source a parallel region stands."""

    _fields_ = (("numbers", ctypes.c_int32 * 4), ("text", ctypes.c_char_p))


_NOWHERE = _Place((0, 2, 0, 0), b";unknown;unknown;0;0;;")


class Runtime:
    """By GNU's entry point, or else by Intel's, which is the only one on Windows."""

    def __init__(self, library: ctypes.CDLL, is_gnu: bool) -> None:
        self._start = getattr(library, "GOMP_parallel" if is_gnu else "__kmpc_fork_call")
        self._start.restype = None
        self.ignored = 0 if is_gnu else 2  # addresses that a thread's function gets before its own
        self.thread_number = ctypes.cast(library.omp_get_thread_num, ctypes.c_void_p).value or 0

    def run(self, function: int, argument: int) -> None:
        """Call the function at that address on each of torch's threads.

        Always the whole team: GNU's runtime ends the threads that a smaller one leaves out.
        """
        call = ctypes.c_void_p(function), ctypes.c_void_p(argument)
        if self.ignored:
            self._start(ctypes.byref(_NOWHERE), 1, *call)
        else:
            self._start(*call, torch.get_num_threads(), 0)


def library_path(platform: str) -> Path:
    """Elsewhere a symbol is also sought in what a library links to, but Windows must be told the file."""
    extension = Path(torch._C.__file__)
    bundled = extension.with_name("lib") / "libiomp5md.dll"
    return bundled if platform == "win32" and bundled.exists() else extension


def runtime_in(library: ctypes.CDLL) -> Runtime | None:
    is_gnu = hasattr(library, "GOMP_parallel")
    return Runtime(library, is_gnu) if is_gnu or hasattr(library, "__kmpc_fork_call") else None


_library = ctypes.CDLL(str(library_path(sys.platform)))
RUNTIME = runtime_in(_library)

# A forked child has none of its parent's threads, but GNU's runtime would wait for them, in torch's
# operations too. A pause ends them first, and both processes start new ones when they need them.
if hasattr(os, "register_at_fork"):
    if hasattr(_library, "omp_pause_resource_all"):
        os.register_at_fork(before=lambda: _library.omp_pause_resource_all(_SOFT_PAUSE))
    else:  # before OpenMP 5
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
