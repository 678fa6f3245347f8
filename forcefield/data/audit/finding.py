"""One thing that looks wrong, and where."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from forcefield.data.settings import OnError
from forcefield.errors import InputError

logger = logging.getLogger(__name__)

_FRAMES_SHOWN, _FILES_SHOWN = 8, 3

Severity = Literal["error", "warning"]
Describe = Callable[[int], tuple[str, int | None]]  # from a frame's number to its message and its atom


@dataclass(frozen=True, eq=False)
class Files:
    """Those of a set, whose frames are numbered straight through."""

    names: Sequence[str]
    starts: np.ndarray  # [files], the number of each one's first frame

    def locate(self, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The index of each frame's file, and its number there."""
        indices = np.searchsorted(self.starts, frames, side="right") - 1
        return indices, frames - self.starts[indices]

    def place(self, frame: int) -> str:
        (index,), (number,) = self.locate(np.array([frame]))
        return f"{self.names[index]}, frame {number}"


def listed(names: Sequence[str]) -> str:
    if len(names) <= _FILES_SHOWN:
        return ", ".join(names)
    return f"{names[0]}, {names[1]}, …, {names[-1]} ({len(names)} files)"


@dataclass(frozen=True, eq=False)
class Finding:
    """If it concerns single frames, `message` and `atom` are those of the first of them."""

    severity: Severity
    kind: str
    message: str
    whole_files: Sequence[str] = ()  # those that it concerns as a whole
    frames: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # rising, within `files`
    atom: int | None = None
    is_fatal: bool = False  # the frames cannot be used, whatever the user says
    remedies: Sequence[str] = ()  # the options that fit, which the report adds to the message
    label: str | None = None  # the one that is a placeholder in these frames, and is left out
    describe: Describe | None = None
    files: Files | None = None

    def __str__(self) -> str:
        if self.files is None or not len(self.frames):
            return ": ".join(filter(None, [listed(self.whole_files), self.message]))
        atom = "" if self.atom is None else f", atom {self.atom}"
        text = f"{self.files.place(self.frames[0])}{atom}: {self.message}"
        if len(self.frames) == 1:
            return text
        indices, numbers = self.files.locate(self.frames)
        where, gap, shown = "", ", ", [*map(str, numbers[:_FRAMES_SHOWN])]
        if (count := len(np.unique(indices))) > 1:
            where, gap = f" of {count} files", "; "
            shown = [*map(self.files.place, self.frames[:_FRAMES_SHOWN])]
        shown += ["…"] * (len(self.frames) > _FRAMES_SHOWN)
        return f"{text} This holds for {len(self.frames)} frames{where}: {gap.join(shown)}."

    @property
    def advice(self) -> str:
        """For an error: how training can go on."""
        if self.label:
            return "To train on the other labels of such frames, use data.on_error=drop."
        ways = ["To leave such frames out, train with data.on_error=drop."] if len(self.frames) else []
        if not self.is_fatal:
            ways.append("If the data are right as they are, train with data.on_error=ignore.")
        return " ".join(ways)

    def as_mappings(self) -> Iterator[dict[str, Any]]:
        """One for each file with such frames, or else one in all."""
        names = [*self.whole_files]
        entry = {"severity": self.severity, "kind": self.kind, "message": self.message}
        if self.files is None or self.describe is None:
            yield entry | {"file": next(iter(names), None), "files": names, "atom": None, "frames": []}
            return
        indices, numbers = self.files.locate(self.frames)
        firsts = np.unique(indices, return_index=True)[1]
        for first, frames in zip(firsts, np.split(numbers, firsts[1:]), strict=True):
            (message, atom), name = self.describe(self.frames[first]), self.files.names[indices[first]]
            place = {"file": name, "files": [name], "atom": atom, "frames": frames.tolist()}
            yield entry | {"message": message} | place


def marked(
    severity: Severity,
    kind: str,
    marks: np.ndarray,
    message: str | Callable[[int], str],
    atoms: np.ndarray | None = None,
    **details: Any,
) -> Iterator[Finding]:
    """One finding for the frames that `marks` [frames] selects, if any. `atoms` [frames] may be -1."""

    def describe(at: int) -> tuple[str, int | None]:
        text = message if isinstance(message, str) else message(at)
        return text, None if atoms is None or atoms[at] < 0 else int(atoms[at])

    if len(frames := np.flatnonzero(marks)):
        text, atom = describe(frames[0])
        yield Finding(severity, kind, text, frames=frames, atom=atom, describe=describe, **details)


def settle(finding: Finding, on_error: OnError) -> None:
    """Stop at an error, unless the user has overruled it or will have its frames dropped. Else warn."""
    if finding.label and (finding.severity == "warning" or on_error != "stop"):
        logger.warning("%s Leaving out those labels.", finding)
    elif finding.severity == "warning" or (on_error == "ignore" and not finding.is_fatal):
        logger.warning("%s", finding)
    elif on_error == "drop" and len(finding.frames):
        logger.warning("%s Dropping %d frame(s).", finding, len(finding.frames))
    else:
        raise InputError(f"{finding}\n{finding.advice}")
