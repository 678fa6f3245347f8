"""Building the native pair style as a plugin for the user's LAMMPS."""

import datetime
import logging
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from forcefield.errors import InputError, RunError, as_path, refuse_unknown
from forcefield.storage.files import writing

logger = logging.getLogger(__name__)

LOADER, STYLE = "forcefieldplugin.so", "forcefield-style.so"  # LAMMPS looks for the first name's ending

_SOURCE = Path(__file__).with_name("plugin")
_DATE = r"(\d{1,2}) ([A-Z][a-z]{2}) (\d{4})"
_MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]


def plugin(
    output: str | os.PathLike[str],
    *,
    lmp: str | os.PathLike[str] = "lmp",
    headers: str | os.PathLike[str] | None = None,
    **unknown: Any,
) -> Path:
    """Build it for the program `lmp` into the folder `output`, and give the file for `plugin load`.

    `headers` is that LAMMPS's `src` or `include` folder, or PyPI's wheel of the same release. The compiler is
    `$CXX`, with `$CXXFLAGS`.
    """
    refuse_unknown(unknown, plugin)
    folder = as_path(output, "output").absolute()
    if not (found := shutil.which(as_path(lmp, "lmp"))):
        raise InputError(f"lmp must name LAMMPS's program, but there is no '{lmp}'.")
    program = Path(found).absolute()
    release, is_big = _described(program)
    compiler = [*shlex.split(os.environ.get("CXX") or "c++"), *shlex.split(os.environ.get("CXXFLAGS", ""))]
    if not shutil.which(compiler[0]):
        raise InputError(
            f"There is no C++ compiler '{compiler[0]}'. Name one in CXX. `forcefield lammps` needs none."
        )
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        flags = [
            "-std=c++17",
            "-O3",
            "-fPIC",
            "-shared",
            f"-I{_SOURCE}",
            f"-I{_headers(headers, program, release, scratch)}",
        ]
        flags += [
            f"-DBUILT_FOR={release:%Y%m%d}",
            f'-DSTYLE_FILE="{STYLE}"',
            f"-DLAMMPS_{'BIG' if is_big else 'SMALL'}BIG",
        ]
        for source, built in (("loader.cpp", LOADER), ("pair_forcefield.cpp", STYLE)):
            finished = _run([*compiler, *flags, _SOURCE / source, "-o", scratch / built, "-ldl"], scratch)
            if finished.returncode:
                raise RunError(f"The compiler has failed:\n{finished.stdout[-3000:]}")
        (scratch / "in.lmp").write_text(f"plugin load ./{LOADER}\npair_style forcefield\n")
        if "names an exported model" not in (
            said := _run([program, "-log", "none", "-in", "in.lmp"], scratch).stdout
        ):
            advice = "Build it with that LAMMPS's own headers and compiler"
            raise RunError(f"{program} cannot load the plugin. {advice}. It says:\n{said[-2000:]}")
        folder.mkdir(parents=True, exist_ok=True)
        for built in (STYLE, LOADER):
            with writing(folder / built) as copy:
                shutil.copyfile(scratch / built, copy)
    logger.info(
        "Built for LAMMPS of %s. To use it: export LAMMPS_PLUGIN_PATH=%s", release, shlex.quote(str(folder))
    )
    return folder / LOADER


def _run(command: list[Any], folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    environment = {name: each for name, each in os.environ.items() if name != "LAMMPS_PLUGIN_PATH"}
    streams: Any = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, cwd=folder, env=environment, errors="replace", check=False, **streams)


def _described(program: Path) -> tuple[datetime.date, bool]:
    """Its release, and whether its atoms' IDs have 64 bits."""
    text = _run([program, "-h"]).stdout
    if not (release := _date(re.search(f"Parallel Simulator - {_DATE}", text))):
        raise InputError(f"`{program} -h` does not answer as LAMMPS does, but: {text[:500]!r}")
    if not re.search(r"\bPLUGIN\b", text):
        raise InputError(f"{program} lacks the package PLUGIN. Build LAMMPS with -D PKG_PLUGIN=on.")
    return release, bool(re.search(r"sizeof\(tagint\):\s*64", text))


def _date(found: re.Match[str] | None) -> datetime.date | None:
    return found and datetime.date(int(found[3]), 1 + _MONTHS.index(found[2]), int(found[1]))


def _headers(given: Any, program: Path, release: datetime.date, scratch: Path) -> Path:
    """The folder that holds pair.h. Those of another release would give a plugin that crashes."""
    place, version = (
        program.resolve().parents[1] if given is None else as_path(given, "headers").absolute(),
        None,
    )
    if place.is_file() and zipfile.is_zipfile(place):
        with zipfile.ZipFile(place) as wheel:
            wanted = [each for each in wheel.namelist() if re.search(r"/include/|\.dist-info/METADATA", each)]
            wheel.extractall(place := scratch / "wheel", wanted)
    patterns = (
        ".",
        "src",
        "lammps",
        "include/lammps",
        "lammps/include/lammps",
        "lib/*/site-packages/lammps/include/lammps",
    )
    folder = next((each.parent for pattern in patterns for each in place.glob(f"{pattern}/pair.h")), None)
    number = f"{release.year}.{release.month}.{release.day}"
    remedy = (
        f"Give --headers its src folder, or the wheel from `pip download --no-deps 'lammps=={number}.*'`."
    )
    if folder is None:
        raise InputError(
            f"The headers of LAMMPS {number}, such as pair.h, are not in {given or place}. {remedy}"
        )
    if (folder / "version.h").is_file():
        version = _date(re.search(_DATE, (folder / "version.h").read_text()))
    for each in (folder / "../../..").glob("lammps-*.dist-info"):
        version = version or datetime.date(*map(int, re.findall(r"\d+", each.name)[:3]))
    if version not in (None, release):
        raise InputError(f"The headers are of LAMMPS of {version}, but {program} is of {release}. {remedy}")
    return folder
