"""`nequip-train`, with the settings of configs/tutorial.yaml in mir-group/nequip.

Parity is off, as the tutorial suggests for speed. It asks for an energy per element, and gets those of a
least-squares fit. Its schedule follows the validation error, so the run needs only to be stopped in time.
"""

import json
import time
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
from ase.data import chemical_symbols
from lightning import Callback
from nequip.integrations.ase import NequIPCalculator

from contenders.budget import WARM_UP_STEPS, Trained, charged, run_command

_CUTOFF = 5.0  # Å
_MONITORED = "val0_epoch/weighted_sum"


class Clock(Callback):
    """Ends the run after `seconds` of steps, and keeps clock.json up to date."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._began = seconds, 0.0
        self._durations, self._curve = list[float](), list[tuple[float, float]]()

    def on_train_batch_start(self, *_: Any) -> None:
        self._began = time.perf_counter()

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        self._durations.append(time.perf_counter() - self._began)
        if len(self._durations) > 2 * WARM_UP_STEPS and charged(self._durations)[-1] >= self._seconds:
            trainer.should_stop = True

    def on_validation_end(self, trainer: Any, *_: Any) -> None:
        seconds = charged(self._durations)[-1]
        self._curve.append((seconds, 1e3 * float(trainer.callback_metrics["val0_epoch/forces_rmse"])))
        Path("clock.json").write_text(json.dumps([len(self._durations), seconds, self._curve]))


def _made(target: str, **arguments: Any) -> dict[str, Any]:
    return {"_target_": target, **arguments}


def _element_energies(path: str) -> dict[str, float]:
    """In eV, by symbol."""
    frames = list(ase.io.iread(path))
    counts = np.array([np.bincount(atoms.numbers, minlength=len(chemical_symbols)) for atoms in frames])
    fit = np.linalg.lstsq(counts, [atoms.get_potential_energy() for atoms in frames], rcond=1e-9)[0]
    return {chemical_symbols[number]: fit[number] for number in np.flatnonzero(counts.any(axis=0))}


def _data(training: str, validation: str, symbols: list[str]) -> dict[str, Any]:
    return _made(
        "nequip.data.datamodule.ASEDataModule",
        seed=0,
        train_file_path=training,
        val_file_path=validation,
        transforms=[
            _made("nequip.data.transforms.ChemicalSpeciesToAtomTypeMapper", model_type_names=symbols),
            _made("nequip.data.transforms.NeighborListTransform", r_max=_CUTOFF),
        ],
        train_dataloader=_made("torch.utils.data.DataLoader", batch_size=5, shuffle=True),
        val_dataloader=_made("torch.utils.data.DataLoader", batch_size=10),
        stats_manager=_made(
            "nequip.data.CommonDataStatisticsManager",
            type_names=symbols,
            dataloader_kwargs={"batch_size": 10},
        ),
    )


def _training_module(energies: dict[str, float]) -> dict[str, Any]:
    plateau = _made(
        "torch.optim.lr_scheduler.ReduceLROnPlateau", factor=0.6, patience=5, threshold=0.2, min_lr=1e-6
    )
    return _made(
        "nequip.train.EMALightningModule",
        ema_decay=0.999,
        loss=_made("nequip.train.EnergyForceLoss", coeffs={"total_energy": 1.0, "forces": 1.0}),
        val_metrics=_made(
            "nequip.train.EnergyForceMetrics", coeffs={"total_energy_mae": 1.0, "forces_mae": 1.0}
        ),
        optimizer=_made("torch.optim.Adam", lr=0.01),
        lr_scheduler={"scheduler": plateau, "monitor": _MONITORED, "interval": "epoch", "frequency": 1},
        model=_made(
            "nequip.model.NequIPGNNModel",
            compile_mode="compile",  # takes minutes and a C++ compiler, and nearly doubles the steps
            seed=0,
            model_dtype="float32",
            type_names=[*energies],
            r_max=_CUTOFF,
            num_layers=4,
            l_max=1,
            parity=False,
            num_features=32,
            radial_mlp_depth=2,
            radial_mlp_width=64,
            avg_num_neighbors="${training_data_stats:num_neighbors_mean}",
            per_type_energy_scales="${training_data_stats:per_type_forces_rms}",
            per_type_energy_shifts=energies,
            pair_potential=_made("nequip.nn.pair_potential.ZBL", units="metal", chemical_species=[*energies]),
        ),
    )


def train(training: str, validation: str, folder: Path, seconds: float) -> Trained:
    energies = _element_energies(training)
    best = _made(
        "lightning.pytorch.callbacks.ModelCheckpoint", monitor=_MONITORED, dirpath=".", filename="best"
    )
    config = {
        "run": ["train"],
        "data": _data(training, validation, [*energies]),
        "training_module": _training_module(energies),
        "trainer": _made(
            "lightning.Trainer",
            accelerator="cpu",
            max_epochs=-1,
            num_sanity_val_steps=0,
            enable_progress_bar=False,
            callbacks=[_made(f"{__name__}.Clock", seconds=seconds), best],
        ),
    }
    run_command(folder, f"nequip-train -cp {folder} -cn config", ("config.yaml", json.dumps(config)))
    steps, spent, curve = json.loads((folder / "clock.json").read_text())
    # The public loaders want a compiled model, which gives the same numbers minutes later.
    calculator = NequIPCalculator._from_saved_model(
        str(folder / "best.ckpt"), chemical_species_to_atom_type_map=True
    )
    return Trained(steps, spent, curve, calculator)
