"""Arrays and a versioned JSON header in one safetensors file, with a checksum. Nothing in one is ever run."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from forcefield.errors import InputError, Mismatch, located
from forcefield.storage.files import replacing
from forcefield.storage.upgrade import VERSIONS, Kind, check_version, upgraded

_CHECKSUM_KEY = "sha256"


class Contents(NamedTuple):
    header: dict[str, Any]
    arrays: dict[str, np.ndarray]

    def part(self, name: str) -> dict[str, np.ndarray]:
        """The arrays that `prefixed` has put under `name`."""
        start = f"{name}."
        return {key.removeprefix(start): each for key, each in self.arrays.items() if key.startswith(start)}


def prefixed(name: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {f"{name}.{key}": array for key, array in arrays.items()}


@dataclass(frozen=True)
class Format:
    noun: Kind
    key: str  # of the header among the file's metadata

    @property
    def version(self) -> int:
        return VERSIONS[self.noun]

    def upgraded(self, contents: Contents) -> Contents:
        return Contents(*upgraded(self.noun, *contents))

    def encoded(self, contents: Contents) -> bytes:
        header = json.dumps({"format_version": self.version, **contents.header}, allow_nan=False)
        metadata = {self.key: header, _CHECKSUM_KEY: checksum(header, contents.arrays)}
        return safetensors.numpy.save(contents.arrays, metadata)

    def write(self, path: Path, contents: Contents) -> None:
        with replacing(path) as scratch:
            scratch.write_bytes(self.encoded(contents))

    def read(self, path: Path) -> Contents:
        with located(path):
            try:
                path.open("rb").close()  # safetensors does not say why it cannot
                return self._read_checked(path)
            except OSError as error:
                raise InputError(f"the file cannot be read: {error.strerror or error}.") from error
            except (safetensors.SafetensorError, TypeError) as error:
                raise InputError(
                    f"this is not a {self.noun} file, or it is cut off ({error}). Give the file that "
                    "`forcefield train` wrote: a pickle could run code, and is never opened."
                ) from error

    @contextmanager
    def interpreting(self, path: Path) -> Iterator[None]:
        """Blame the file for what goes wrong in making sense of its contents."""
        try:
            yield
        except Mismatch as error:
            raise InputError(f"{path}: {error}") from None
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            reason = f"{type(error).__name__}: {error}"
            raise InputError(f"{path}: the {self.noun}'s header is not valid ({reason}).") from error

    def _read_checked(self, path: Path) -> Contents:
        with safetensors.safe_open(path, framework="np") as stored:
            metadata = stored.metadata() or {}
            if self.key not in metadata:
                raise InputError(f"this safetensors file is no {self.noun} written by `forcefield train`.")
            try:
                header = json.loads(metadata[self.key])
                version = header["format_version"]
            except (KeyError, TypeError, ValueError, RecursionError):
                raise InputError("the file is damaged: its header states no format version.") from None
            check_version(self.noun, version)
            arrays = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118 - not a mapping
        if metadata.get(_CHECKSUM_KEY) != checksum(metadata[self.key], arrays):
            raise InputError("the file is damaged: its checksum does not match. Copy it again.")
        return Contents(header, arrays)


def checksum(header: str, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(header.encode())
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()
