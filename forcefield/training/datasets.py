"""From the config's data section to the frames of each set."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from forcefield.data.audit import audit
from forcefield.data.frame import Frame
from forcefield.data.options import ReadOptions
from forcefield.data.reading import read_labelled
from forcefield.data.settings import DataSettings, OnError, Source
from forcefield.errors import InputError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Datasets:
    train: list[Frame]
    validation: list[Frame]  # empty if none could be spared
    tests: dict[str, list[Frame]]
    isolated_atoms: list[Frame]  # of data.train; they give reference energies, not training steps
    held_out: list[Frame]  # the frames of data.train that went to validation


def load_datasets(settings: DataSettings, rng: np.random.Generator) -> Datasets:
    frames = _read(settings.train, settings.on_error)
    isolated = [frame for frame in frames if frame.is_isolated_atom and frame.weight > 0]
    train = _usable([frame for frame in frames if not frame.is_isolated_atom], "data.train")
    held_out: list[Frame] = []
    if isinstance(settings.validation, list):
        validation = _usable(_read(settings.validation, settings.on_error), "data.validation")
    else:
        train, held_out = split(train, settings.validation, rng)
        validation = held_out
    if not validation:
        logger.warning(
            "None of the %d frames is held out, so validation uses the training frames and its errors "
            "flatter the model.",
            len(train),
        )
    _warn_of_repeated_files(settings)
    tests = {name: _read(sources, settings.on_error) for name, sources in settings.test.items()}
    return Datasets(train, validation, tests, isolated, held_out)


def split(frames: Sequence[Frame], share: float, rng: np.random.Generator) -> tuple[list[Frame], list[Frame]]:
    """Hold out a random `share` of `frames`, rounded down, but never an element's last frame."""
    frames_with = Counter(number for frame in frames for number in set(frame.numbers.tolist()))
    wanted = int(share * len(frames) + 1e-9)
    held_out: set[int] = set()
    for candidate in rng.permutation(len(frames)).tolist():
        if len(held_out) == wanted:
            break
        elements = set(frames[candidate].numbers.tolist())
        if all(frames_with[number] > 1 for number in elements):
            frames_with.subtract(elements)
            held_out.add(candidate)
    kept = [frame for number, frame in enumerate(frames) if number not in held_out]
    return kept, [frames[number] for number in sorted(held_out)]


def report_error(message: str, on_error: OnError) -> None:
    """Stop at what is very likely a mistake in the data, unless the user has overruled the checks."""
    if on_error == "stop":
        raise InputError(f"{message}\nIf the data are right as they are, set data.on_error=ignore.")
    logger.warning("%s", message)


def _read(sources: Sequence[Source], on_error: OnError) -> list[Frame]:
    frames = []
    for source in sources:
        found = read_labelled(source.path, source.options)
        given = [
            f"{key}: {value}" for key, value in source.as_mapping(ReadOptions()).items() if key != "path"
        ]
        hint = f" It was read with {', '.join(given)}; check that first." if given else ""
        for finding in audit(found):
            severity = on_error if finding.severity == "error" else "ignore"
            report_error(f"{source.path}: {finding.message}{hint}", severity)
        frames += found
    return frames


def _warn_of_repeated_files(settings: DataSettings) -> None:
    validation = settings.validation if isinstance(settings.validation, list) else []
    uses = Counter(
        source.path for sources in (settings.train, validation, *settings.test.values()) for source in sources
    )
    for path in dict.fromkeys(source.path for source in settings.train if uses[source.path] > 1):
        logger.warning("%s is trained on and listed again, so errors on its frames flatter the model.", path)


def _usable(frames: list[Frame], key: str) -> list[Frame]:
    usable = [
        frame
        for frame in frames
        if frame.weight > 0 and any(label is not None for label in (frame.energy, frame.forces, frame.stress))
    ]
    if not usable:
        raise InputError(f"{key} has no labelled frame with a weight above zero, apart from isolated atoms.")
    if len(usable) < len(frames):
        logger.warning(
            "%s: %d frames have no label or a weight of zero, and are left out.",
            key,
            len(frames) - len(usable),
        )
    return usable
