"""One training run, from the files in a config to the files in its folder."""

import dataclasses
import logging
import math
from pathlib import Path

import torch

from forcefield.analysis.metrics import Errors
from forcefield.errors import InputError, RunError, located
from forcefield.model.fitting.references import ReferenceFit
from forcefield.storage.tensorfile import Contents, checksum
from forcefield.training.config import Config
from forcefield.training.datasets import Datasets, load_datasets
from forcefield.training.fine_tuning import load_parent
from forcefield.training.runtime import checkpoint
from forcefield.training.runtime.checkpoint import Checkpoint
from forcefield.training.runtime.folder import Outcome, RunFolder
from forcefield.training.runtime.gpu import run_device
from forcefield.training.runtime.log import Log
from forcefield.training.runtime.ranks import ProcessGroup
from forcefield.training.runtime.recorder import Recorder, closing_seconds
from forcefield.training.runtime.resume import continued, fixed_settings
from forcefield.training.runtime.threads import ThreadLimiter, default_threads
from forcefield.training.setup import first_potential, first_state, resolved
from forcefield.training.splits import Splits, bounded_sample, prepare
from forcefield.training.step import TrainStep
from forcefield.training.trainer import Trainer
from ops.kernels.compiling import clock, compiling_seconds

logger = logging.getLogger(__name__)

_NOTHING = Contents({}, {})


@dataclasses.dataclass(frozen=True)
class _SetUp:
    config: Config  # resolved
    datasets: Datasets
    splits: Splits
    references: ReferenceFit
    state: Checkpoint


def run(config: Config, folder: RunFolder, started: float) -> Outcome:
    """`started` is when the command began, by `time.monotonic`. Only the leader touches `folder`."""
    started -= compiling_seconds()  # from here on by `clock`, as compiling is not charged to the budget
    threads = config.training.threads or default_threads()
    with (
        run_device(config) as device,
        ProcessGroup() as process_group,
        ThreadLimiter(threads) as cores,
        torch.enable_grad(),
    ):
        stored = process_group.share(
            checkpoint.FORMAT.read(folder.state) if folder.resume and process_group.is_rank_zero else _NOTHING
        )
        set_up = (
            _resumed(config, Checkpoint.of(stored, folder.state, config.network))
            if stored.header
            else _begun(config, process_group.size)
        )
        potential, splits = set_up.state.potential.to(device), set_up.splits
        _check_agreement(set_up, process_group)
        train_step = TrainStep(potential, splits, set_up.config, process_group, cores)
        if process_group.is_rank_zero:
            logger.info(
                "Training on %d frames of %s with a cutoff of %g Å, in batches of %d on %s%s.",
                *(len(splits.train), ", ".join(potential.elements), potential.cutoff, train_step.batch_size),
                *(
                    f"{process_group.size} ranks of " if process_group.size > 1 else "",
                    f"{cores.most_running} core(s)" if device.type == "cpu" else "one GPU",
                ),
            )
            errors = _lead(set_up, train_step, folder, started)
        else:
            train_step.serve()
            errors = {}
        return Outcome(folder.model, folder.report, process_group.share(Contents(errors, {})).header)


def _begun(config: Config, ranks: int) -> _SetUp:
    parent = None
    if path := config.training.start_from:
        parent = load_parent(Path(path), config.network)
        with located(f"training.start_from: {path}"):
            model = config.model.adopting(parent.potential.architecture)
        config = dataclasses.replace(config, model=model)
    datasets = load_datasets(config.data, config.training.seed)
    sample = bounded_sample(datasets.train)
    config = resolved(config, datasets, sample, ranks)
    potential = first_potential(config, datasets, sample, parent)
    potential.use_backend(config.model.backend)
    splits = prepare(potential, datasets, sample)
    references = ReferenceFit(potential, datasets.isolated_atoms, config.data.reference_energies)
    state = first_state(config, datasets, splits, references, parent)
    return _SetUp(config, datasets, splits.with_replay_shifted(state.replay_shifts), references, state)


def _resumed(config: Config, state: Checkpoint) -> _SetUp:
    config = continued(config, state)
    datasets = load_datasets(config.data, config.training.seed, state.data)
    splits = prepare(state.potential, datasets, bounded_sample(datasets.train))
    references = ReferenceFit(state.potential, datasets.isolated_atoms, config.data.reference_energies)
    state.config = config.as_mapping()
    return _SetUp(config, datasets, splits.with_replay_shifted(state.replay_shifts), references, state)


def _check_agreement(set_up: _SetUp, process_group: ProcessGroup) -> None:
    """Each rank has read a config and data of its own."""
    record, parent = set_up.datasets.record, set_up.state.parent
    own = fixed_settings(set_up.state.config) | {
        "training.start_from": parent and parent["sha256"],
        "data": {key: [each.digest for each in files] for key, files in record.files.items()},
        "device": set_up.state.potential.device.type,
        "the validation frames": checksum("", {"": record.held_out}),
    }
    leaders = process_group.share(Contents(own, {})).header
    if differing := [key for key in own if own[key] != leaders.get(key)]:
        raise InputError(
            f"Ranks {process_group.rank} and 0 differ in {', '.join(differing)}. "
            "Give every machine the same files."
        )


def _lead(set_up: _SetUp, train_step: TrainStep, folder: RunFolder, started: float) -> dict[str, Errors]:
    config, splits, state = set_up.config, set_up.splits, set_up.state
    earlier_seconds, progress = state.progress.seconds, state.progress
    trainer = Trainer(train_step, splits, config.training, state, started)
    if config.training.minutes:
        trainer.schedule.closing_seconds = closing_seconds(state.potential, splits)
    trainer.schedule.update()
    was_spent = progress.share >= 1
    if folder.resume:
        logger.info(
            "Resuming at step %d, with %.0f%% of the budget spent.", progress.steps, 100 * progress.share
        )
    folder.start()
    try:
        with Log(folder, state, config.training.tensorboard) as log:
            recorder, began = Recorder(config, set_up.datasets, state, trainer, folder, log), clock()
            trainer.fit(log, recorder.save)
            trained = clock() - began
            errors = recorder.finish(splits, set_up.references)
    except OSError as error:
        advice = (
            " What was saved before is whole: mend this, and use --resume." if folder.state.exists() else ""
        )
        raise RunError(f"The run in {folder.path} has stopped: {error}.{advice}") from error
    budget, elapsed = 60 * (config.training.minutes or math.inf) - earlier_seconds, clock() - started
    if was_spent:
        logger.warning(
            "The budget was already spent. To train on, raise training.minutes or training.epochs."
        )
    elif elapsed > 1.1 * budget or (config.training.minutes and trained < budget / 2):
        logger.warning(
            "Only %.0f of %.0f s went to training, and the rest to reading and evaluating. "
            "Raise training.minutes.",
            *(trained, elapsed),
        )
    return errors
