"""Computing one batch's gradient on several cores.

A step is too short to be shared among threads, so each core gets a process and a part of the batch.
The weights and the gradients lie in shared memory, and batches travel through pipes.
"""

import json
import os
import select
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, Self

import numpy as np
import torch
from torch import Tensor

from forcefield import modelfile
from forcefield.errors import RunError
from forcefield.potential import Potential, derive
from forcefield.training.loss import Batch

_LENGTH, _LOSS = struct.Struct("q"), struct.Struct("d")
_POLLING_SECONDS = 0.05
_MODEL_FILE, _SHARED_FILE = "model.safetensors", "shared"


class Team:
    """This process and its helpers. They start at once, so that they import while the data are prepared."""

    weights: Tensor  # flat; the potential's parameters are views of it

    def __init__(self, size: int) -> None:
        self.size = size
        self._helpers = [_Helper() for _ in range(size - 1)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for helper in self._helpers:
            helper.end()

    def share(self, potential: Potential) -> None:
        """Hand `potential` to the helpers. From here on all processes see the same weights."""
        self._potential = potential
        with tempfile.TemporaryDirectory(prefix="forcefield-", ignore_cleanup_errors=True) as folder:
            modelfile.save(potential, Path(folder, _MODEL_FILE), {}, {})
            start = torch.nn.utils.parameters_to_vector(potential.parameters()).detach()
            # Written out, so that a full disk is an error here and not a crash at the first use.
            Path(folder, _SHARED_FILE).write_bytes(start.repeat(1 + self.size).numpy().tobytes())
            self.weights, self._gradients = _attach(potential, Path(folder), self.size)
            for rank, helper in enumerate(self._helpers, start=1):
                helper.tell(os.fsencode(f"{rank} {self.size} {potential.network.backend} {folder}"))
            for helper in self._helpers:
                helper.hear()

    def gradient(self, parts: Iterable[Batch], count: int) -> tuple[float, Tensor]:
        """The summed loss of `count` batches, at most one per process, and its flat gradient.

        The last batch stays here, so the helpers can start while `parts` is still making it.
        """
        parts = iter(parts)
        for helper in self._helpers[: count - 1]:
            helper.tell(_encode(next(parts)))
        loss = _compute(self._potential, next(parts), self._gradients[0])
        for rank, helper in enumerate(self._helpers[: count - 1], start=1):
            loss += helper.hear()
            self._gradients[0].add_(self._gradients[rank])
        return loss, self._gradients[0]


class _Helper:
    """Requests go to its standard input. Replies have a pipe of their own, where no stray print can land."""

    def __init__(self) -> None:
        reading, writing = os.pipe()
        self._replies = os.fdopen(reading, "rb")
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({writing})"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[writing],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
            process_group=0,  # keeps Ctrl-C from it; it ends when its input closes
        )
        os.close(writing)

    def tell(self, message: bytes) -> None:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):  # `hear` reports the helper's end
            self._process.stdin.write(_LENGTH.pack(len(message)) + message)
            self._process.stdin.flush()

    def hear(self) -> float:
        _await(self._replies)
        reply = self._replies.read(_LOSS.size)
        if len(reply) < _LOSS.size:
            raise RunError(
                f"A training process ended with status {self._process.wait()}. If memory ran out, lower "
                "training.batch_size or training.processes."
            )
        return float(_LOSS.unpack(reply)[0])

    def end(self) -> None:
        self._process.kill()
        self._replies.close()
        with suppress(OSError):
            self._process.communicate()


def serve(replies: int) -> None:
    """The life of a helper, which answers on the file descriptor `replies`."""
    requests = sys.stdin.buffer
    torch.set_num_threads(1)
    with suppress(EOFError, BrokenPipeError):
        rank, size, backend, folder = os.fsdecode(_receive(requests)).split(" ", 3)
        potential = modelfile.load(Path(folder, _MODEL_FILE))
        potential.network.backend = "reference" if backend == "reference" else "auto"
        gradient = _attach(potential, Path(folder), int(size))[1][int(rank)]
        loss = 0.0
        while True:
            os.write(replies, _LOSS.pack(loss))
            loss = _compute(potential, _decode(_receive(requests)), gradient)


def _attach(potential: Potential, folder: Path, size: int) -> tuple[Tensor, Tensor]:
    """Move the parameters into the shared file; return them flat, and a row of gradients per process."""
    count = sum(each.numel() for each in potential.parameters())
    shared = torch.from_file(
        str(folder / _SHARED_FILE), shared=True, size=(1 + size) * count, dtype=torch.float32
    )
    torch.nn.utils.vector_to_parameters(shared[:count], potential.parameters())
    return shared[:count], shared[count:].view(size, count)


def _compute(potential: Potential, batch: Batch, gradient: Tensor) -> float:
    loss = batch.loss(derive(batch.graph, *potential.network(batch.graph)))
    torch.cat(
        [each.reshape(-1) for each in torch.autograd.grad(loss, [*potential.parameters()])], out=gradient
    )
    return loss.item()


def _encode(batch: Batch) -> bytes:
    """The arrays' bytes, then a line of JSON that describes them. safetensors takes a twentieth of a step."""
    arrays = {name: tensor.numpy() for name, tensor in batch.tensors().items()}
    layout = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
    return b"".join([*(array.tobytes() for array in arrays.values()), b"\n", json.dumps(layout).encode()])


def _decode(message: bytes) -> Batch:
    content, _, layout = bytearray(message).rpartition(b"\n")
    tensors, offset = {}, 0
    for name, dtype, shape in json.loads(layout):
        array = np.ndarray(shape, dtype, content, offset)
        tensors[name], offset = torch.from_numpy(array), offset + array.nbytes
    return Batch.from_tensors(tensors)


def _await(stream: IO[bytes]) -> None:
    """Poll for a moment before blocking: a core that falls asleep can take longer to wake than a step."""
    poller = select.poll()
    poller.register(stream, select.POLLIN)
    deadline = time.monotonic() + _POLLING_SECONDS
    while not poller.poll(0) and time.monotonic() < deadline:
        os.sched_yield()


def _receive(stream: IO[bytes]) -> bytes:
    def exactly(count: int) -> bytes:
        content = stream.read(count)
        if len(content) < count:
            raise EOFError
        return content

    _await(stream)
    return exactly(*_LENGTH.unpack(exactly(_LENGTH.size)))
