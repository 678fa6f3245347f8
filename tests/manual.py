"""Running a manual's examples in short form, among the files that they name."""

import re
import shlex
import shutil
from pathlib import Path

import ase.io
from ase.build import bulk

import forcefield
from forcefield.cli import main
from tests.data import writers
from tests.support import SAMPLES, sample

_SHORTER = {
    r'(minutes"?(?:: |=))[\d.]+': r"\g<1>0.01",
    r"max_labels=200": "max_labels=16, rounds=2",
    r"(forcefield assess .*--temperature 500).*": r"\1 --seconds 0",
    r"steps=[25]00\b": "steps=3",
    r"(forcefield assess .*--temperature 600).*": r"\1 --seconds 0",
    r"steps=20_000": "steps=60",
    r'(ethanol_train.xyz"), ":"': r'\1, ":43"',
}


def examples(text):
    """Each one's language and code."""
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def furnish(**models):
    """Fill the working directory. Each of these models goes under runs/, and `demo` also lies at hand."""
    Path("data").symlink_to(SAMPLES)
    frames = sample("ethanol_train", "-40:")
    for name in ("train", "my_frames", "old", "part_1"):
        ase.io.write(f"{name}.xyz", frames)
    for name in ("test", "new", "pool"):
        ase.io.write(f"{name}.xyz", sample("ethanol_test", ":60"))
    ase.io.write("start.xyz", frames[0])
    ase.io.write("MgO.cif", bulk("MgO", "rocksalt", 4.2, cubic=True))
    Path("train.yaml").write_text("data: {train: train.xyz}\ntraining: {epochs: 1}\noutput: runs/first\n")
    writers.write_n2p2(Path("input.data"), writers.waters())
    writers.write_ani(Path("part_1.h5"), writers.waters())
    for name, path in models.items():
        Path("runs", name).mkdir(parents=True)
        shutil.copy(path, Path("runs", name, "model.safetensors"))
    shutil.copy(models["demo"], "model.safetensors")


def run(found, **variables):
    """Gives the examples' variables, with the exit status of each `forcefield` command as `statuses`."""
    namespace = {
        "forcefield": forcefield,
        "atoms": sample("ethanol_test").copy(),
        **variables,
        "statuses": [],
    }
    for language, code in found:
        for long, short in _SHORTER.items():
            code = re.sub(long, short, code)
        if language == "python":
            exec(code, namespace)
        elif language == "yaml":
            Path("train.yaml").write_text(code)
        elif language == "sh":
            commands = [
                shlex.split(line, comments=True) for line in re.findall("^forcefield (.*)", code, re.M)
            ]
            namespace["statuses"] += map(main, commands)
    return namespace
