"""The loss and the errors on the validation frames, from one pass of the network."""

import dataclasses
import itertools
from collections.abc import Sequence

import torch

from forcefield.analysis.metrics import Errors, measure_errors
from forcefield.data.frame import Frame
from forcefield.graph import Example, bounded_batches
from forcefield.potential import Evaluator
from forcefield.result import Result
from forcefield.training.loss import Objective


class Validator:
    def __init__(self, evaluator: Evaluator, examples: Sequence[Example], objective: Objective) -> None:
        self._evaluator = evaluator
        targets = [objective.target(each) for each in examples]
        counts, remaining = objective.totals(targets), iter(targets)
        # The frames' energies lose their offsets, as the predictions lack them.
        examples = [
            each
            if each.frame.energy is None
            else each._replace(frame=dataclasses.replace(each.frame, energy=target.energy))
            for each, target in zip(examples, targets, strict=True)
        ]
        self._batches = [
            (part, objective.batch(list(itertools.islice(remaining, len(part))), counts))
            for part in bounded_batches(examples)
        ]

    @torch.no_grad()
    def __call__(self) -> tuple[float, Errors]:
        loss = 0.0
        results: list[tuple[Frame, Result]] = []
        for examples, batch in self._batches:
            prediction = self._evaluator.without_offsets(batch.graph)
            loss += float(batch.loss(prediction))
            results += prediction.split(examples)
        return loss, measure_errors(results)
