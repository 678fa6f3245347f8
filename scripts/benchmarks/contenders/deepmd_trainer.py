"""`dp --pt train` on DPA4-Nano, the smallest size.

The settings are those of examples/water/dpa4/input_preset.json in deepmodeling/deepmd-kit. The release has
no presets yet, so dpa4-nano-v20260820 of deepmd/utils/model_preset.py there is spelt out. The example runs
for two million steps and this for about a thousand. So its moving average, which spans as many, is left out,
and its rate of 4.5e-4 is raised, which halved the force error of a short run on acac.
"""

import json
import re
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from deepmd.calculator import DP

from contenders.budget import Trained, charged, fill, run_command
from contenders.errors import errors

_DESCRIPTOR = {
    "rcut": 6.0,
    "channels": 32,
    "n_radial": 16,
    "lmax": 1,
    "mmax": 1,
    "n_blocks": 2,
    "mixing_layers": 3,
    "radial_so2_mode": "none",
    "n_focus": 1,
    "focus_dim": 0,
    "n_atten_head": 1,
    "use_env_seed": True,
    "message_node_so3": True,
    "ffn_neurons": 0,
    "ffn_so3_grid": True,
    "ffn_blocks": 1,
    "grid_mlp": False,
    "grid_branch": [0, 0, 1],
    "so3_readout": "mlp",
    "edge_norm": True,
    "sandwich_norm": [False, True, True, False],
    "precision": "float32",
    "seed": 0,
}
_SETTINGS = {
    "learning_rate": {
        "type": "wsd",
        "start_lr": 5e-3,
        "stop_lr": 1e-6,
        "warmup_ratio": 0.003,
        "warmup_start_factor": 0.2,
        "decay_phase_ratio": 0.65,
        "decay_type": "cosine",
    },
    "loss": {"type": "ener", "loss_func": "mae", "f_use_norm": True}
    | {f"{end}_pref_{label}": 20 for end in ("start", "limit") for label in "ef"},
    # The Gram iteration runs in float16, which takes half of a step on a CPU.
    "optimizer": {"type": "HybridMuon", "weight_decay": 0.001, "enable_gram": False},
}
_TIMING_STEPS = 60
_CHECKPOINTS = 6


def _write_systems(frames: list[Atoms], symbols: list[str], folder: Path) -> list[str]:
    """DeePMD's own format, which has a folder for each list of atoms."""
    groups: dict[tuple, list[Atoms]] = {}
    for atoms in frames:
        groups.setdefault((atoms.pbc.any(), *atoms.numbers), []).append(atoms)
    systems = [folder / str(at) for at in range(len(groups))]
    for system, group in zip(systems, groups.values(), strict=True):
        (system / "set.000").mkdir(parents=True)
        np.savetxt(system / "type.raw", [*map(symbols.index, group[0].symbols)], fmt="%d")
        (system / "type_map.raw").write_text("\n".join(symbols))
        if not group[0].pbc.any():
            (system / "nopbc").touch()
        getters = {"coord": "positions", "box": "cell", "energy": "potential_energy", "force": "forces"}
        for name, getter in getters.items():
            rows = [np.ravel(getattr(atoms, f"get_{getter}")()) for atoms in group]
            np.save(system / "set.000" / name, rows)
    return [*map(str, systems)]


def train(training: str, validation: str, folder: Path, seconds: float) -> Trained:
    frames = list(ase.io.iread(training))
    symbols = sorted({symbol for atoms in frames for symbol in atoms.symbols})
    systems = _write_systems(frames, symbols, folder.with_name("systems"))
    model = {
        "type": "dpa4",
        "type_map": symbols,
        "descriptor": _DESCRIPTOR,
        "fitting_net": {"neuron": [0], "precision": "float32", "seed": 0},
    }

    def run(steps: int) -> np.ndarray:
        loop = {
            "training_data": {"systems": systems, "batch_size": 1},
            "numb_steps": steps,
            "gradient_max_norm": 5.0,
            "disp_freq": 1,
            "save_freq": -(-steps // _CHECKPOINTS),
            "max_ckpt_keep": _CHECKPOINTS,
            "seed": 0,
        }
        config = json.dumps(_SETTINGS | {"model": model, "training": loop})
        run_command(folder, "dp --pt train input.json", ("input.json", config))
        times = re.findall(r"total wall time = ([\d.]+) s", (folder / "output.log").read_text())
        return charged([*map(float, times)])

    clock = fill(seconds, _TIMING_STEPS, run)
    # With this loss the trainer logs no RMSE, so the curve comes from its checkpoints.
    saved = sorted((int(path.stem.rpartition("-")[2]), path) for path in folder.glob("model.ckpt-*.pt"))
    curve = [(clock[steps], errors(DP(path), validation)["forces"]["rmse"]) for steps, path in saved]
    return Trained(len(clock) - 1, clock[-1], curve, DP(saved[-1][1]))
