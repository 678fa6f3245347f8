"""The loss and the errors on the validation frames, from one pass of the network."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
import torch

from forcefield.analysis.metrics import Errors, Tally
from forcefield.graph import Example, bounded_batches
from forcefield.potential import Evaluator
from forcefield.training.loss import Objective
from forcefield.training.team import Team, balanced_share


class Validator:
    """Each rank takes its share of the `examples`."""

    def __init__(
        self, evaluator: Evaluator, examples: Sequence[Example], objective: Objective, team: Team
    ) -> None:
        self._evaluator, self._team = evaluator, team
        targets = [objective.target(each) for each in examples]
        counts = objective.totals(targets)
        own = balanced_share(np.array([each.structure.cost for each in examples]), team.rank, team.size)
        examples, targets = [examples[at] for at in own], [targets[at] for at in own]
        remaining = iter(targets)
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
    @np.errstate(invalid="ignore", over="ignore")  # the trainer deals with a model that has diverged
    def __call__(self) -> tuple[float, float, Errors]:
        """The loss, its `Batch.size` and the errors. The leader's are those of all ranks."""
        tally = Tally()
        sums = np.zeros(2 + len(tally.sums))
        with self._team.adding_up(torch.from_numpy(sums)):
            for examples, batch in self._batches:
                prediction = self._evaluator.without_offsets(batch.graph)
                sums[:2] += float(batch.loss(prediction)), batch.size
                for frame, result in prediction.split(examples):
                    tally.add(frame, result)
            sums[2:] = tally.sums
        tally.sums[:] = sums[2:]
        return float(sums[0]), float(sums[1]), tally.errors()
