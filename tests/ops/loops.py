"""Each op as plain Python loops over lists, to compare with."""

import itertools
import math

import torch


def places(shape):
    return itertools.product(*map(range, shape))


def _extreme(choose):
    return lambda values: math.nan if any(each != each for each in values) else choose(values)


REDUCTIONS = {
    "assign": lambda values: values[-1],
    "sum": sum,
    "prod": math.prod,
    "mean": lambda values: (
        sum(values) // len(values) if isinstance(values[0], int) else sum(values) / len(values)
    ),
    "amax": _extreme(max),
    "amin": _extreme(min),
}


def _tensor(values, like, shape):
    if like.dtype == torch.bool:
        values = [bool(each) for each in values]
    elif not (like.is_floating_point() or like.is_complex()):
        return (
            torch.tensor([(each + 2**63) % 2**64 - 2**63 for each in values], dtype=torch.int64)
            .to(like.dtype)
            .reshape(shape)
        )
    return torch.tensor(values, dtype=like.dtype).reshape(shape)


def reduce_into(x, arrivals, reduce, include_self):
    """`arrivals` lists (place in x, value) in order."""
    groups = {}
    for place, value in arrivals:
        groups.setdefault(tuple(at % size for at, size in zip(place, x.shape, strict=True)), []).append(value)
    values = []
    for place in places(x.shape):
        own = [x[place].item()]
        values.append(REDUCTIONS[reduce](own * include_self + groups[place]) if place in groups else own[0])
    return _tensor(values, x, x.shape)


def _nd_pairs(x, index):
    """(place among the updates, place in x)"""
    for position in places(index.shape[:-1]):
        for inner in places(x.shape[index.shape[-1] :]):
            yield (*position, *inner), (*index[position].tolist(), *inner)


def scatter_nd(x, index, updates, reduce="sum", include_self=True):
    return reduce_into(
        x, [(target, updates[source].item()) for source, target in _nd_pairs(x, index)], reduce, include_self
    )


def gather_nd(x, index):
    values = [x[target].item() for _, target in _nd_pairs(x, index)]
    return _tensor(values, x, index.shape[:-1] + x.shape[index.shape[-1] :])


def _axis_pairs(index, axis):
    for place in places(index.shape):
        target = list(place)
        target[axis] = index[place].item()
        yield place, tuple(target)


def put(x, index, values, axis, reduce, include_self):
    return reduce_into(
        x,
        [(target, values[place].item()) for place, target in _axis_pairs(index, axis)],
        reduce,
        include_self,
    )


def take(x, index, axis):
    return _tensor([x[target].item() for _, target in _axis_pairs(index, axis)], x, index.shape)


def running(x, axis, sign):
    indices = torch.zeros(x.shape, dtype=torch.int64)
    for place in places(x.shape):
        line = x[(*place[:axis], slice(place[axis] + 1), *place[axis + 1 :])].tolist()
        indices[place] = max(
            range(len(line)),
            key=lambda at: (line[at] != line[at], sign * line[at] if line[at] == line[at] else 0, at),
        )
    return take(x, indices, axis), indices
