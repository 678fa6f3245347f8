"""One training run, from the files in a config to the files in its folder."""

import dataclasses
import logging
import math
from pathlib import Path

import torch

from forcefield.analysis.metrics import Errors
from forcefield.errors import InputError, RunError, located
from forcefield.tensorfile import Contents, checksum
from forcefield.training import state as run_state
from forcefield.training.beginning import first_potential, first_state, resolved
from forcefield.training.config import Config
from forcefield.training.cores import Cores, default_threads
from forcefield.training.datasets import Datasets, load_datasets
from forcefield.training.fine_tuning import load_parent
from forcefield.training.folder import Outcome, RunFolder
from forcefield.training.gpu import run_device
from forcefield.training.log import Log
from forcefield.training.loop import Trainer
from forcefield.training.preparation import Task, bounded_sample, prepare
from forcefield.training.recorder import Recorder, closing_seconds
from forcefield.training.references import References
from forcefield.training.resume import continued, fixed_settings
from forcefield.training.state import State
from forcefield.training.team import Team
from forcefield.training.workload import Workload
from ops.kernels.compiling import clock, compiling_seconds

logger = logging.getLogger(__name__)

_NOTHING = Contents({}, {})


@dataclasses.dataclass(frozen=True)
class _SetUp:
    config: Config  # resolved
    datasets: Datasets
    task: Task
    references: References
    state: State


def run(config: Config, folder: RunFolder, started: float) -> Outcome:
    """`started` is when the command began, by `time.monotonic`. Only the leader touches `folder`."""
    started -= compiling_seconds()  # from here on by `clock`, as compiling is not charged to the budget
    threads = config.training.threads or default_threads()
    with run_device(config) as device, Team() as team, Cores(threads) as cores, torch.enable_grad():
        stored = team.share(
            run_state.FORMAT.read(folder.state) if folder.resume and team.is_leader else _NOTHING
        )
        set_up = (
            _resumed(config, State.of(stored, folder.state)) if stored.header else _begun(config, team.size)
        )
        potential, task = set_up.state.potential.to(device), set_up.task
        _check_agreement(set_up, team)
        workload = Workload(potential, task, set_up.config.training, team, cores)
        if team.is_leader:
            logger.info(
                "Training on %d frames of %s with a cutoff of %g Å, in batches of %d on %s%s.",
                *(len(task.train), ", ".join(potential.elements), potential.cutoff, workload.batch_size),
                *(
                    f"{team.size} ranks of " if team.size > 1 else "",
                    f"{cores.most_running} core(s)" if device.type == "cpu" else "one GPU",
                ),
            )
            errors = _lead(set_up, workload, folder, started)
        else:
            workload.serve()
            errors = {}
        return Outcome(folder.model, folder.report, team.share(Contents(errors, {})).header)


def _begun(config: Config, ranks: int) -> _SetUp:
    parent = None
    if path := config.training.start_from:
        parent = load_parent(Path(path))
        with located(f"training.start_from: {path}"):
            model = config.model.adopting(parent.potential.network.architecture)
        config = dataclasses.replace(config, model=model)
    datasets = load_datasets(config.data, config.training.seed)
    sample = bounded_sample(datasets.train)
    config = resolved(config, datasets, sample, ranks)
    potential = first_potential(config, datasets, sample, parent)
    task = prepare(potential, datasets, sample)
    references = References(potential, datasets.isolated_atoms, config.data.reference_energies)
    state = first_state(config, datasets, task, references, parent)
    return _SetUp(config, datasets, task.with_replay_shifted(state.replay_shifts), references, state)


def _resumed(config: Config, state: State) -> _SetUp:
    config = continued(config, state)
    datasets = load_datasets(config.data, config.training.seed, state.data)
    task = prepare(state.potential, datasets, bounded_sample(datasets.train))
    references = References(state.potential, datasets.isolated_atoms, config.data.reference_energies)
    state.config = config.as_mapping()
    return _SetUp(config, datasets, task.with_replay_shifted(state.replay_shifts), references, state)


def _check_agreement(set_up: _SetUp, team: Team) -> None:
    """Each rank has read a config and data of its own."""
    record, parent = set_up.datasets.record, set_up.state.parent
    own = fixed_settings(set_up.state.config) | {
        "training.start_from": parent and parent["sha256"],
        "data": {key: [each.digest for each in files] for key, files in record.files.items()},
        "device": set_up.state.potential.device.type,
        "the validation frames": checksum("", {"": record.held_out}),
    }
    leaders = team.share(Contents(own, {})).header
    if differing := [key for key in own if own[key] != leaders.get(key)]:
        raise InputError(
            f"Ranks {team.rank} and 0 differ in {', '.join(differing)}. Give every machine the same files."
        )


def _lead(set_up: _SetUp, workload: Workload, folder: RunFolder, started: float) -> dict[str, Errors]:
    config, task, state = set_up.config, set_up.task, set_up.state
    earlier_seconds, progress = state.progress.seconds, state.progress
    trainer = Trainer(workload, task, config.training, state, started)
    if config.training.minutes:
        trainer.schedule.closing_seconds = closing_seconds(state.potential, task)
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
            errors = recorder.finish(task, set_up.references)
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
