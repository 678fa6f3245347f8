"""Capturing many small GPU launches in a CUDA graph, which starts them all at once."""

import gc
from collections.abc import Callable
from contextlib import ExitStack

import torch

_WARM_UP_CALLS = 2  # in which kernels are compiled and checked, and libraries set up


class CudaGraphs:
    """Graphs that share their working memory, so one must not keep a tensor that it makes."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()

    def of(self, function: Callable[[], None]) -> Callable[[], None]:
        """`function` must always do the same to the same tensors, and never wait for the GPU."""
        graph, calls = torch.cuda.CUDAGraph(), 0

        def run() -> None:
            nonlocal calls
            calls += 1
            with torch.cuda.device(self._device):
                if calls <= _WARM_UP_CALLS:
                    return self._on_own_stream(function)
                if calls == _WARM_UP_CALLS + 1:
                    self._capture(function, graph)
                return graph.replay()

        return run

    def _capture(self, function: Callable[[], None], graph: torch.cuda.CUDAGraph) -> None:
        with ExitStack() as stack:
            if gc.isenabled():  # freeing an earlier run's graph would spoil the capture
                gc.disable()
                stack.callback(gc.enable)
            # Other threads, such as NCCL's, may go on using the GPU meanwhile.
            with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                function()

    def _on_own_stream(self, function: Callable[[], None]) -> None:
        usual = torch.cuda.current_stream()
        self._stream.wait_stream(usual)
        with torch.cuda.stream(self._stream):
            function()
        usual.wait_stream(self._stream)
