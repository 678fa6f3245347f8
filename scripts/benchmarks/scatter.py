"""Time `ops.scatter_nd_add` beside torch, Paddle and a single read of the input, all in one run.

The table has one row for every 16 updates, and is float32. Each figure is the least of several rounds in
which the contenders take turns. Paddle is timed in its own process, with the Python that --paddle names.
"""

import argparse
import functools
import importlib
import itertools
import json
import math
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

UPDATES_PER_ROW = 16
LARGE = 100_000  # updates; the summary covers cases from here up
FEW, TABLE = 10, (2_000_000, 16)  # rows, and the shape that they go into in place


class Case(NamedTuple):
    updates: int
    width: int
    order: str

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The table [rows, width], the index [updates] and the updates [updates, width]."""
        rows = max(self.updates // UPDATES_PER_ROW, 1)
        index = np.random.default_rng(0).integers(rows, size=self.updates)
        if self.order == "sorted":
            index.sort()
        return (
            np.ones((rows, self.width), np.float32),
            index,
            np.full((self.updates, self.width), 0.5, np.float32),
        )


def best_times(calls: Mapping[str, Callable[[], object]], seconds: float) -> dict[str, float]:
    best = dict.fromkeys(calls, math.inf)
    deadline = time.perf_counter() + seconds
    for finished in itertools.count():
        if finished >= 3 and time.perf_counter() > deadline:
            break
        for name, call in calls.items():
            # Short calls are repeated, so that each contender is timed with its own code in cache.
            for _ in range(1 if best[name] > 0.005 else 5):
                began = time.perf_counter()
                call()
                best[name] = min(best[name], time.perf_counter() - began)
    return best


def time_torch_and_ours(case: Case, seconds: float) -> dict[str, float]:
    import torch

    import ops

    x, index, updates = (torch.from_numpy(each).clone() for each in case.arrays())
    coordinates, spread = index[:, None], index[:, None].expand_as(updates)
    if case.width == 1:  # torch is much faster on vectors than on single columns
        x, updates, spread = x[:, 0], updates[:, 0], index
    contenders = {
        "ours": lambda x, updates: ops.scatter_nd_add(x, coordinates, updates),
        "index_add": lambda x, updates: x.index_add(0, index, updates),
        "scatter_add": lambda x, updates: x.scatter_add(0, spread, updates),
    }
    *inputs, gradient = (each.detach().requires_grad_() for each in (x, updates, x))

    def twice(function: Callable) -> object:
        first = torch.autograd.grad(function(*inputs), inputs, gradient, create_graph=True)
        return torch.autograd.grad(first, gradient, (x, updates))

    torch.testing.assert_close(contenders["ours"](x, updates), contenders["index_add"](x, updates))
    calls: dict[str, Callable[[], object]] = {"read": updates.sum}
    for name, function in contenders.items():
        calls[name] = functools.partial(function, x, updates)
        calls[f"{name} twice"] = functools.partial(twice, function)
    return best_times(calls, seconds)


def time_in_place(dtype: str, layout: str, seconds: float) -> dict[str, float]:
    """A few rows into a large table."""
    import torch

    import ops

    (rows, width), kind = TABLE, getattr(torch, dtype)
    x = {
        "contiguous": lambda: torch.zeros(rows, width, dtype=kind),
        "transposed": lambda: torch.zeros(width, rows, dtype=kind).T,
        "stepped": lambda: torch.zeros(rows, 2 * width, dtype=kind)[:, ::2],
    }[layout]()
    index, updates = torch.arange(FEW) * (rows // FEW), torch.ones(FEW, width, dtype=kind)
    coordinates, spread = index[:, None], index[:, None].repeat(1, width)
    calls: dict[str, Callable[[], object]] = {
        "index_put_": lambda: x.index_put_((index,), updates, accumulate=True),
        "scatter_nd_add_": lambda: ops.scatter_nd_add_(x, coordinates, updates),
        "scatter_": lambda: ops.scatter_(x, index, updates),
        "scatter_add_": lambda: ops.scatter_add_(x, 0, spread, updates),
        "mean": lambda: ops.scatter_reduce_(x, 0, spread, updates, "mean"),
    }
    return best_times(calls, seconds / 4)


def report_in_place(seconds: float) -> None:
    print(f"\nIn place, {FEW} rows into {TABLE[0]} × {TABLE[1]}, in µs.\n")
    print("| Dtype | Layout | torch's index_put_ | scatter_nd_add_ | scatter_ | scatter_add_ | A mean |")
    print("|---" * 7 + "|")
    for case in itertools.product(
        ["float32", "float16", "bfloat16"], ["contiguous", "transposed", "stepped"]
    ):
        times = (f"{1e6 * each:.0f}" for each in time_in_place(*case, seconds).values())
        print(f"| {' | '.join([*case, *times])} |", flush=True)


def time_paddle(case: Case, seconds: float) -> float:
    paddle: Any = importlib.import_module("paddle")
    x, index, updates = map(paddle.to_tensor, case.arrays())
    index = index[:, None]
    return best_times({"paddle": lambda: paddle.scatter_nd_add(x, index, updates)}, seconds / 4)["paddle"]


def extra_memory(case: Case) -> dict[str, float]:
    """The bytes that one call takes beyond its result, and the allowance: a table per thread and an index."""
    import torch

    import ops

    x, index, updates = map(torch.from_numpy, case.arrays())
    ops.scatter_nd_add(x[:1], 0 * index[:50_000, None], updates[:50_000])  # loads the kernels
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    ops.scatter_nd_add(x, index[:, None], updates)
    growth = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * (
        1 if sys.platform == "darwin" else 1024
    )
    return {"extra": growth - x.nbytes, "allowed": torch.get_num_threads() * x.nbytes + index.nbytes}


def in_own_process(job: str, python: str) -> Any:
    command = [python, __file__, *sys.argv[1:], "--job", job]
    return json.loads(
        subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()[-1]
    )


def report(cases: list[Case], seconds: float, paddle_python: str | None) -> None:
    memory = in_own_process("memory", sys.executable)  # first, as a child inherits this process's peak
    paddle = in_own_process("paddle", paddle_python) if paddle_python else [None] * len(cases)
    print(
        "In µs. 'Twice' is forward plus double backward; torch is the faster of index_add and scatter_add.\n"
    )
    print("| Updates | Width | Index | Read | Paddle | torch | Ours | Ratio | Twice: torch | Ours | Ratio |")
    print("|---" * 11 + "|")
    ratios: dict[str, list[float]] = {"": [], " twice": []}
    overheads = []
    for case, paddle_time in zip(cases, paddle, strict=True):
        times = time_torch_and_ours(case, seconds)
        cells = [
            *map(str, case),
            f"{1e6 * times['read']:.0f}",
            f"{1e6 * paddle_time:.0f}" if paddle_time else "-",
        ]
        for mode in ratios:
            theirs, ours = min(times[f"index_add{mode}"], times[f"scatter_add{mode}"]), times[f"ours{mode}"]
            cells += [f"{1e6 * theirs:.0f}", f"{1e6 * ours:.0f}", f"{theirs / ours:.2f}"]
            if case.updates >= LARGE:
                ratios[mode].append(theirs / ours)
            elif case.updates <= 1000 and not mode:
                overheads.append(ours - theirs)
        print(f"| {' | '.join(cells)} |", flush=True)
    print()
    for mode, values in ratios.items():
        if values:
            mean = statistics.geometric_mean(values)
            print(f"From {LARGE} up, forward{mode}: {mean:.2f} times torch's speed; least {min(values):.2f}.")
    if overheads:
        print(f"At 1000 updates a call takes at most {1e6 * max(overheads):+.1f} µs more than torch's.")
    print(f"Largest case: {memory['extra'] / 1e6:.0f} MB extra, of {memory['allowed'] / 1e6:.0f} MB allowed.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", nargs="+", type=int, default=[1000, 10_000, 100_000, 2_000_000])
    parser.add_argument("--widths", nargs="+", type=int, default=[1, 3, 16, 64, 256])
    parser.add_argument("--seconds", type=float, default=1.0, help="the least time to spend on each case")
    parser.add_argument("--paddle", metavar="PYTHON", help="an interpreter that has paddlepaddle")
    parser.add_argument("--job", choices=["paddle", "memory"], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    cases = [
        Case(*each) for each in itertools.product(arguments.counts, arguments.widths, ["sorted", "random"])
    ]
    if arguments.job == "paddle":
        print(json.dumps([time_paddle(case, arguments.seconds) for case in cases]))
    elif arguments.job == "memory":
        print(json.dumps(extra_memory(max(cases))))
    else:
        report(cases, arguments.seconds, arguments.paddle)
        report_in_place(arguments.seconds)


if __name__ == "__main__":
    main()
