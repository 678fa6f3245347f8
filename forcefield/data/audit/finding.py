"""One thing that looks wrong."""

import logging
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from forcefield.data.settings import OnError
from forcefield.errors import InputError

logger = logging.getLogger(__name__)

_FRAMES_SHOWN = 8


@dataclass(frozen=True, eq=False)
class Finding:
    """If it concerns single frames, `message` describes the first of them."""

    severity: Literal["error", "warning"]
    kind: str
    message: str
    file: str | None = None  # None if it concerns several files together
    frames: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # rising; none for a whole file
    atom: int | None = None  # of the first frame
    is_fatal: bool = False  # the frames cannot be used, whatever the user says

    def __str__(self) -> str:
        place = [self.file, f"frame {self.frames[0]}" if len(self.frames) else None]
        place.append(None if self.atom is None else f"atom {self.atom}")
        text = ": ".join(filter(None, [", ".join(filter(None, place)), self.message]))
        if len(self.frames) > 1:
            shown = ", ".join(map(str, self.frames[:_FRAMES_SHOWN])) + ", …" * (
                len(self.frames) > _FRAMES_SHOWN
            )
            text += f" This holds for {len(self.frames)} frames: {shown}."
        return text

    @property
    def advice(self) -> str:
        """For an error: how training can go on."""
        ways = ["To leave such frames out, train with data.on_error=drop."] if len(self.frames) else []
        ways += (
            [] if self.is_fatal else ["If the data are right as they are, train with data.on_error=ignore."]
        )
        return " ".join(ways)

    def as_mapping(self) -> dict[str, Any]:
        names = ("severity", "kind", "message", "file", "atom")
        return {name: getattr(self, name) for name in names} | {"frames": self.frames.tolist()}


def settle(finding: Finding, on_error: OnError, hint: str = "") -> None:
    """Stop at an error, unless the user has overruled it or will have its frames dropped. Else warn."""
    is_dropped = on_error == "drop" and len(finding.frames)
    if finding.severity == "warning" or (on_error == "ignore" and not finding.is_fatal):
        logger.warning("%s%s", finding, hint)
    elif is_dropped:
        logger.warning("%s%s Dropping %d frame(s).", finding, hint, len(finding.frames))
    else:
        raise InputError(f"{finding}{hint}\n{finding.advice}")
