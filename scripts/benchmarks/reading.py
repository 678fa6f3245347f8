"""How fast data are read and checked, and how training's memory grows with a store."""

import argparse
import dataclasses
import io
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import ase.io
import numpy as np
import sets

from forcefield.data import Frame, read
from forcefield.data.audit import audit
from forcefield.data.options import ReadOptions
from forcefield.data.settings import Source
from forcefield.data.writing import write_frames
from forcefield.storage.compression import open_file


def seconds(job: Callable[[], object]) -> float:
    began = time.perf_counter()
    job()
    return time.perf_counter() - began


def reading_row(name: str, source: Path, folder: Path, atoms: int, rounds: int) -> list[str]:
    """For an uncompressed file that repeats `source` until it has about that many `atoms`."""
    with open_file(source, "rt") as stream:
        text = stream.read()
    count = sum(map(len, ase.io.read(io.StringIO(text), ":", "extxyz")))
    path = folder / "frames.xyz"
    path.write_text(text * max(round(atoms / count), 1))
    frames, sources = read(path), [Source(path, ReadOptions())]
    jobs = [lambda: ase.io.read(path, ":"), lambda: read(path), lambda: audit(sources, lambda _: frames)]
    # The jobs take turns, so that a change in the machine's speed meets them all.
    durations = zip(*([*map(seconds, jobs)] for _ in range(rounds)), strict=True)
    return [name, str(len(frames)), *(f"{statistics.median(each):.2f}" for each in durations)]


def jiggled(count: int) -> Iterator[Frame]:
    """Distinct copies of the sample molecules. Their labels are a little off, which memory does not mind."""
    rng = np.random.default_rng(0)
    for frame in itertools.islice(itertools.cycle(read(sets.ROOT / "data" / "ethanol_test.xyz")), count):
        yield dataclasses.replace(
            frame, positions=frame.positions + rng.normal(0, 0.002, frame.positions.shape)
        )


def check_rows(count: int, folder: Path, rounds: int) -> Iterator[list[str]]:
    """`forcefield check`, start-up included, on the same frames as one file and as a file each."""
    frames = [*jiggled(count)]
    write_frames(folder / "all.xyz", frames)
    for number, frame in enumerate(frames):
        write_frames(folder / "each" / f"{number:06}.xyz", [frame])
    inputs = {1: [folder / "all.xyz"], count: sorted((folder / "each").iterdir())}
    durations: dict[int, list[float]] = {files: [] for files in inputs}
    results = {}
    for _, (files, paths) in itertools.product(range(rounds), inputs.items()):
        began = time.perf_counter()
        results[files] = sets.with_peak_memory("-m", "forcefield", "check", *paths)
        durations[files].append(time.perf_counter() - began)
    for files, (output, peak) in results.items():
        median, lines = statistics.median(durations[files]), output.splitlines()
        ratio = median / statistics.median(durations[1])
        yield [str(files), f"{median:.2f}", f"{ratio:.2f}", f"{peak:.3f}", str(len(lines)), lines[-1]]


def memory_row(frames: int, minutes: float, folder: Path) -> list[str]:
    store, config = folder / "frames.store", folder / "train.yaml"
    write_frames(store, jiggled(frames))
    config.write_text(f"{{data: {{train: frames.store}}, training: {{minutes: {minutes}}}, output: run}}")
    _, peak = sets.with_peak_memory("-m", "forcefield", "train", "--config", config, "--overwrite")
    steps = (folder / "run" / "log.csv").read_text().splitlines()[-1].split(",")[1]
    return [str(frames), f"{store.stat().st_size / 1e9:.2f}", steps, f"{peak:.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_folders(parser)
    parser.add_argument(
        "--sets", nargs="*", choices=sets.CONFIGS, default=["acac", "silicon", "pbte", "solvent"]
    )
    parser.add_argument("--atoms", type=int, default=300_000, help="in each file that is read")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--files", type=int, default=2000, help="of one frame each, for `check`")
    parser.add_argument("--frames", nargs="*", type=int, default=[100_000, 1_000_000], help="in each store")
    parser.add_argument("--minutes", type=float, default=2.5, help="of training on each store")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.output) as folder:
        print(sets.table(["Set", "Frames", "ase.io.read, s", "Our reader, s", "Audit, s"], []))
        for name in arguments.sets:
            source = Path(sets.files_of(name, arguments.data)[0])
            row = reading_row(name, source, Path(folder), arguments.atoms, arguments.rounds)
            print(sets.table_row(row), flush=True)
        header = ["Files", "check, s", "Over one file", "Peak memory, GB", "Lines", "Findings"]
        print("\n" + sets.table(header, [*check_rows(arguments.files, Path(folder), arguments.rounds)]))
        print("\n" + sets.table(["Frames", "Store, GB", "Steps", "Peak memory, GB"], []))
        for frames in arguments.frames:
            print(sets.table_row(memory_row(frames, arguments.minutes, Path(folder))), flush=True)


if __name__ == "__main__":
    main()
