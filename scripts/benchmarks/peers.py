"""Each contender's own environment and process."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path
from typing import Any, Self

TORCH = "torch==2.13.0"
REQUIREMENTS = {
    "mace": [TORCH, "mace-torch==0.3.17"],
    "nequip": [TORCH, "nequip==0.19.1"],
    "deepmd": [TORCH, "ase", "e3nn", "vesin[torch]==0.6.2", "deepmd-kit==3.2.0"],
    "nep": ["calorine==4.1"],
    "nequix": ["nequix==0.4.5"],
    "symmetrix": [TORCH, "symmetrix-xl[mace]==0.3.0"],
}
# DeePMD's wheel loads only beside torch 2.11. From source it can do without its operators, as DPA4 can.
_BUILDING = {"PIP_NO_BINARY": "deepmd-kit", "DP_ENABLE_TENSORFLOW": "0", "DP_ENABLE_PYTORCH": "0"}


def interpreter(toolkit: str, environments: Path) -> Path:
    """The Python that has `toolkit`. A peer is installed from PyPI if it is not there yet."""
    if toolkit not in REQUIREMENTS:
        return Path(sys.executable)
    folder, requirements = environments.absolute() / toolkit, REQUIREMENTS[toolkit]
    python, stamp = folder / "bin" / "python", folder / "installed.txt"
    if not stamp.exists() or stamp.read_text().split() != requirements:
        venv.create(folder, with_pip=True)
        for count in range(1, len(requirements) + 1):  # torch first, so that no other build of it comes along
            command = [str(python), "-m", "pip", "install", *requirements[:count]]
            subprocess.run(command, check=True, stdout=sys.stderr, env=os.environ | _BUILDING)
        stamp.write_text("\n".join(requirements))
    return python


class Contender:
    """Its messages go to `log`. Our own may run from the `source` of another commit."""

    def __init__(
        self, toolkit: str, environments: Path, threads: int, log: Path, source: Path | None = None
    ) -> None:
        self._toolkit, self._log = toolkit, log
        with log.open("a") as messages:
            self._process = subprocess.Popen(
                [interpreter(toolkit, environments), "-m", "contenders", toolkit],
                cwd=Path(__file__).parent,
                env=os.environ
                | {"OMP_NUM_THREADS": str(threads)}
                | ({"PYTHONPATH": str(source)} if source else {}),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=messages,
                text=True,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()

    def ask(self, **request: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        print(json.dumps(request), file=self._process.stdin, flush=True)
        for line in self._process.stdout:  # native code may print there too
            if line.startswith("reply "):
                return json.loads(line.removeprefix("reply "))
        raise SystemExit(f"{self._toolkit} ended with status {self._process.wait()}. See {self._log}.")
