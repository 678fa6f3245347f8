"""Runs the inputs in a JSON file, in LAMMPS's own Python, and writes what came of each."""

import json
import sys
from pathlib import Path

import lammps
import numpy as np
from mpi4py import MPI

import forcefield
from forcefield.integrations import lammps as bridge


def noting_the_gpu(name, usual_gpu=None):
    gpus.append(usual_gpu)
    return "cpu"


def example_network():
    return forcefield.ExampleNetwork(cutoff=3.0, channels=6, layers=2)


gpus, bridge.chosen_device = [], noting_the_gpu

outcomes = {}
for name, case in json.loads(Path("cases.json").read_text()).items():
    with lammps.lammps(cmdargs=["-log", "none", "-screen", "none"]) as lmp:
        model = forcefield.load(case["model"], example_network()) if name == "own_network" else case["model"]
        style = forcefield.integrations.lammps.attach(lmp, model, dtype="float64", **case["state"])
        has_virials = name in ("atom_virials", "heat_flux")
        try:
            lmp.commands_string(case["input"])
            lmp.commands_string(f"""
                compute energies all pe/atom
                {"compute virials all stress/atom NULL virial" * has_virials}
                thermo_style custom pe ke pxx pyy pzz pyz pxz pxy
                dump atoms all custom 1 {name}.dump fx fy fz c_energies {"c_virials[*]" * has_virials}
                dump_modify atoms sort id format float %.15g
                run 0
                undump atoms
            """)
            outcome = {"thermo": [*lmp.last_thermo().values()], "energies": []}
            lmp.commands_list(
                ["velocity all create 300 1 loop geom", "fix moving all nve", f"timestep {case['step']}"]
            )
            for _ in range(case["looks"]):
                lmp.command("run 10 post no")
                outcome["energies"].append([lmp.get_thermo("pe"), lmp.get_thermo("etotal")])
            outcomes[name] = outcome
        except Exception as error:
            outcomes[name] = {"error": str(style.error or error)}
            if isinstance(stop := style.error, forcefield.UncertaintyError):
                frame = {
                    key: stop.atoms.todict()[key].tolist() for key in ("numbers", "positions", "cell", "pbc")
                }
                outcomes[name] |= {"frame": frame, "uncertainty": stop.uncertainty.tolist()}
        is_first = lmp.extract_setting("world_rank") == 0
    if is_first and "error" not in outcomes[name]:
        outcomes[name]["atoms"] = np.loadtxt(f"{name}.dump", skiprows=9, ndmin=2).tolist()
outcomes["gpus"], outcomes["mistakes"] = MPI.COMM_WORLD.allgather(gpus[:1]), []
with lammps.lammps(cmdargs=["-log", "none", "-screen", "none"]) as lmp:
    for mistake in [{"lmp": None}, {"model_path": 3}, {"charge": "one"}, {"spin": 0}, {"chrage": 1}]:
        try:
            bridge.attach(**{"lmp": lmp, "model_path": case["model"]} | mistake)
        except Exception as error:
            outcomes["mistakes"].append([*mistake, isinstance(error, ValueError), str(error)])
own = json.loads(Path("cases.json").read_text())["own_network"]
Path(script := f"in.{MPI.COMM_WORLD.rank}").write_text(
    own["input"].replace("own_network.data", "${name}.data") + 'run 0\nprint "$(pe:%.15g)" file energy.txt'
)
model = forcefield.load(own["model"], example_network())
forcefield.lammps(model, script, log="none", var={"name": "own_network"}, dtype="float64")
if is_first:
    outcomes["function"] = float(Path("energy.txt").read_text())
    Path(sys.argv[1]).write_text(json.dumps(outcomes))
