"""One training run, from the files in a config to the files in its folder."""

import dataclasses
import logging
import math

import torch

from forcefield.analysis.metrics import Errors
from forcefield.analysis.verdict import Verdict
from forcefield.errors import InputError, RunError, TrainingError
from forcefield.model.base import copy_of
from forcefield.storage.tensorfile import Contents, checksum
from forcefield.training.config import Config
from forcefield.training.runtime.checkpoint import FORMAT, Checkpoint
from forcefield.training.runtime.folder import Outcome, RunFolder
from forcefield.training.runtime.gpu import run_device
from forcefield.training.runtime.log import Log
from forcefield.training.runtime.ranks import ProcessGroup
from forcefield.training.runtime.recorder import Recorder, closing_seconds
from forcefield.training.runtime.resume import fixed_settings, resumed_setup
from forcefield.training.runtime.threads import ThreadLimiter
from forcefield.training.setup import Setup, new_setup
from forcefield.training.step import TrainStep
from forcefield.training.trainer import Trainer
from ops.kernels.compiling import clock, compiling_seconds

logger = logging.getLogger(__name__)


def run(config: Config, folder: RunFolder, started: float) -> Outcome:
    """`started` is when the command began, by `time.monotonic`. Only rank 0 touches `folder`."""
    started -= compiling_seconds()  # from here on by `clock`, as compiling is not charged to the budget
    limiter = ThreadLimiter(config.training.threads)
    with run_device(config) as device, ProcessGroup() as ranks, limiter, torch.enable_grad():
        if config.network is not None and ranks.size > 1:  # first, as the reference energies are fitted to it
            ranks.synchronize(network := copy_of(config.network))
            config = dataclasses.replace(config, network=network)
        stored = FORMAT.read(folder.checkpoint) if folder.resume and ranks.rank == 0 else Contents({}, {})
        if (stored := ranks.broadcast_contents(stored)).header:
            setup = resumed_setup(config, Checkpoint.of(stored, folder.checkpoint, config.network))
        else:
            setup = new_setup(config, ranks.size)
        potential = setup.checkpoint.potential.to(device)
        _check_agreement(setup, ranks)
        train_step, results = TrainStep(setup, ranks, limiter), {}
        if ranks.rank == 0:
            data = f"{len(setup.splits.train)} frames of {', '.join(potential.elements)}"
            unit = f"{limiter.most_running} core(s)" if device.type == "cpu" else "one GPU"
            hardware = f"{ranks.size} ranks of {unit}" if ranks.size > 1 else unit
            message = "Training on %s with a cutoff of %g Å, in batches of %d on %s."
            logger.info(message, data, potential.cutoff, train_step.batch_size, hardware)
            errors, verdict = _train(setup, train_step, folder, started)
            results = {"errors": errors, "verdict": dataclasses.asdict(verdict)}
        else:
            train_step.serve()
        results = ranks.broadcast_contents(Contents(results, {})).header
        verdict = Verdict(**results["verdict"])
        if verdict.grade != "failed":
            logger.log(
                logging.INFO if verdict.grade in ("learned", "rough") else logging.WARNING, "%s", verdict
            )
    outcome = Outcome(folder.model, folder.report, results["errors"], verdict.grade)
    if verdict.grade == "failed":  # on every rank, once they have parted
        raise TrainingError(f"{verdict} The run's files are kept in {folder.path}.", outcome)
    return outcome


def _check_agreement(setup: Setup, ranks: ProcessGroup) -> None:
    """Each rank has read a config and data of its own."""
    record, checkpoint = setup.datasets.record, setup.checkpoint
    own = fixed_settings(checkpoint.config) | {
        "training.start_from": checkpoint.parent and checkpoint.parent["sha256"],
        "data": {key: [each.digest for each in files] for key, files in record.files.items()},
        "device": checkpoint.potential.device.type,
        "the validation frames": checksum("", {"": record.held_out}),
    }
    first = ranks.broadcast_contents(Contents(own, {})).header
    if keys := ", ".join(key for key in own if own[key] != first.get(key)):
        raise InputError(f"Ranks {ranks.rank} and 0 differ in {keys}. Give every machine the same files.")


def _train(
    setup: Setup, train_step: TrainStep, folder: RunFolder, started: float
) -> tuple[dict[str, Errors], Verdict]:
    settings, at = setup.config.training, setup.checkpoint.progress
    budget = 60 * (settings.minutes or math.inf) - at.seconds
    trainer = Trainer(setup, train_step, started)
    if settings.minutes:
        trainer.schedule.closing_seconds = closing_seconds(setup.checkpoint.potential, setup.splits)
    trainer.schedule.update()
    was_spent = at.fraction >= 1
    if folder.resume:
        logger.info("Resuming at step %d, with %.0f%% of the budget spent.", at.steps, 100 * at.fraction)
    folder.start()
    try:
        with Log(folder, setup.checkpoint, settings.tensorboard) as log:
            recorder, began = Recorder(setup, trainer, folder, log), clock()
            trainer.fit(log, recorder.save)
            trained = clock() - began
            results = recorder.finish()
    except OSError as error:
        advice = " What was saved before is whole: mend this, and use --resume." * folder.checkpoint.exists()
        raise RunError(f"The run in {folder.path} has stopped: {error}.{advice}") from error
    elapsed = clock() - started
    if was_spent:
        logger.warning("The budget was already spent. To go on, raise training.minutes or training.epochs.")
    elif elapsed > 1.1 * budget or (settings.minutes and trained < budget / 2):
        use = f"Only {trained:.0f} of {elapsed:.0f} s went to training"
        logger.warning("%s, and the rest to reading and evaluating. Raise training.minutes.", use)
    return results
