"""The processes of one run, and how they exchange numbers. The only importer of torch.distributed."""

import atexit
import functools
import heapq
import json
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import Self

import numpy as np
import safetensors.numpy
import torch
import torch.distributed as dist
from torch import Tensor

from forcefield.errors import RunError
from forcefield.storage.tensorfile import Contents
from forcefield.training.runtime.launch import rank_and_size

# A process that dies is noticed at once. These limits are for a machine that falls silent.
_STEP_TIMEOUT = timedelta(minutes=5)
_SET_UP_TIMEOUT = timedelta(hours=6)  # covers reading the data, and the closing table


def balanced_partition(costs: np.ndarray, rank: int, size: int) -> list[int]:
    """The positions of the items that fall to `rank`. The dearest go first, each to the least loaded."""
    loads, own = [(0, each) for each in range(size)], []
    for position, cost in sorted(enumerate(costs.tolist()), key=lambda each: -each[1]):
        load, taker = loads[0]
        heapq.heapreplace(loads, (load + cost, taker))
        if taker == rank:
            own.append(position)
    return sorted(own)


def _destroy_default_group() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


class ProcessGroup(ExitStack):
    """For a process on its own, every exchange does nothing.

    A step's numbers travel along a binary tree of single messages. gloo's collectives hand each exchange
    from thread to thread, which costs milliseconds while all cores are busy. A GPU's numbers go by NCCL.
    """

    def __init__(self) -> None:
        super().__init__()
        self.rank, self.size = rank_and_size()
        self._parent = (self.rank - 1) // 2
        self._children = range(2 * self.rank + 1, min(2 * self.rank + 3, self.size))

    def __enter__(self) -> Self:
        if self.size > 1:
            with self._in_contact():
                if not dist.is_initialized():  # kept, as torchrun lets its processes meet only once
                    dist.init_process_group("gloo", timeout=_SET_UP_TIMEOUT)
                    atexit.register(_destroy_default_group)
                self._patient = dist.new_group(backend="gloo", timeout=_SET_UP_TIMEOUT)
                self._prompt = dist.new_group(backend="gloo", timeout=_STEP_TIMEOUT)
            self.callback(dist.destroy_process_group, self._patient)
            self.callback(dist.destroy_process_group, self._prompt)
        if self.rank > 0:
            logger = logging.getLogger("forcefield")
            self.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        return self

    def partition(self, costs: np.ndarray) -> list[int]:
        return balanced_partition(costs, self.rank, self.size)

    def broadcast_contents(self, contents: Contents) -> Contents:
        """Those of rank 0. It waits for ranks that are still setting up."""
        if self.size == 1:
            return contents
        header = self._broadcast_bytes(json.dumps(contents.header).encode())
        arrays = self._broadcast_bytes(safetensors.numpy.save(contents.arrays))
        return Contents(json.loads(header), safetensors.numpy.load(arrays))

    @torch.no_grad()
    def synchronize(self, module: torch.nn.Module) -> None:
        """Give it the weights and buffers of rank 0, as a user's network may draw them at random."""
        for tensor in (*module.parameters(), *module.buffers()):
            if tensor.numel():
                self.broadcast(values := tensor.detach().cpu().contiguous())
                tensor.copy_(values)

    def barrier(self) -> None:
        """Wait for ranks that are still setting up."""
        if self.size > 1:
            with self._in_contact():
                dist.barrier(self._patient)

    def broadcast(self, tensor: Tensor) -> None:
        """Overwrite it with that of rank 0."""
        with self._in_contact():
            if tensor.is_cuda and self.size > 1:
                dist.broadcast(tensor, 0, self._nccl)
                return
            if self.rank > 0:
                dist.recv(tensor, self._parent, self._prompt)
            for child in self._children:
                dist.send(tensor, child, self._prompt)

    @contextmanager
    def reducing(self, tensor: Tensor) -> Iterator[None]:
        """Fill it within the block. After that, that of rank 0 holds the sum over the ranks."""
        if tensor.is_cuda and self.size > 1:
            yield
            with self._in_contact():
                dist.reduce(tensor, 0, group=self._nccl)
            return
        parts = {child: torch.empty_like(tensor) for child in self._children}
        with self._in_contact():  # asked for early, they arrive while this rank is at work
            arrivals = [dist.irecv(part, child, self._prompt) for child, part in parts.items()]
        yield
        with self._in_contact():
            for arrival, part in zip(arrivals, parts.values(), strict=True):
                assert arrival is not None
                arrival.wait()
                tensor += part
            if self.rank > 0:
                dist.send(tensor, self._parent, self._prompt)

    @functools.cached_property
    def _nccl(self) -> dist.ProcessGroup:
        """All ranks first ask for it at the same exchange."""
        group = dist.new_group(backend="nccl", timeout=_STEP_TIMEOUT)

        def leave(fault: type[BaseException] | None, *_: object) -> None:
            if fault is None:
                dist.destroy_process_group(group)
            else:  # that would wait for ranks that are waiting for this one; torchrun ends them
                atexit.unregister(_destroy_default_group)

        self.push(leave)
        return group

    def _broadcast_bytes(self, content: bytes) -> bytes:
        length = torch.tensor(len(content))
        with self._in_contact():
            dist.broadcast(length, 0, self._patient)
            buffer = bytearray(content if self.rank == 0 else int(length))
            dist.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), 0, self._patient)
        return bytes(buffer)

    @contextmanager
    def _in_contact(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, ValueError) as error:
            reason = str(error).partition("\n")[0].rpartition("] ")[2].partition(". ")[0]
            message = f"Rank {self.rank} has no contact with another rank ({reason})."
            raise RunError(f"{message} See that one's messages.") from error
