"""The loss and the errors on the validation frames, from one pass of the network."""

import itertools
from collections.abc import Sequence

import torch

from forcefield.analysis.metrics import Errors, measure_errors
from forcefield.data.frame import Frame
from forcefield.graph import Example, bounded_batches
from forcefield.potential import Potential, derive
from forcefield.result import Result
from forcefield.training.loss import Objective
from forcefield.training.targets import make_targets


class Validator:
    def __init__(self, potential: Potential, examples: Sequence[Example], objective: Objective) -> None:
        self._potential = potential
        targets = list(make_targets(potential, examples))
        counts, remaining = objective.totals(targets), iter(targets)
        self._batches = [
            (part, objective.batch(list(itertools.islice(remaining, len(part))), counts))
            for part in bounded_batches(examples)
        ]

    @torch.no_grad()
    def __call__(self) -> tuple[float, Errors]:
        loss = 0.0
        results: list[tuple[Frame, Result]] = []
        for examples, batch in self._batches:
            learned, prior = self._potential.network(batch.graph), self._potential.prior(batch.graph)
            loss += float(batch.loss(derive(batch.graph, *learned)))
            results += derive(batch.graph, learned[0] + prior[0], learned[1] + prior[1]).split(examples)
        return loss, measure_errors(results)
