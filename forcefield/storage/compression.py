"""Files whose last suffix may name a compression."""

import bz2
import gzip
import json
import lzma
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}

READ_FAILURES = (OSError, EOFError, lzma.LZMAError, zlib.error)


def plain_name(path: Path) -> Path:
    """The name without its folder and its compression: a.xyz for data/a.xyz.gz."""
    return Path(path.stem if path.suffix.lower() in _OPENERS else path.name)


def format_suffix(path: Path) -> str:
    """The suffix that names the format, in lower case: ".xyz" for "a.XYZ.gz"."""
    return plain_name(path).suffix.lower()


def open_file(path: Path, mode: str, **text_options: str) -> IO[Any]:
    stream: IO[Any] = _OPENERS.get(path.suffix.lower(), open)(path, mode, **text_options)
    return stream


def open_text(path: Path, errors: str = "backslashreplace") -> IO[str]:
    """In the encoding of Unicode that its first bytes show."""
    with open_file(path, "rb") as stream:
        encoding = json.detect_encoding(stream.read(4))
    return open_file(path, "rt", encoding=encoding, errors=errors)


@contextmanager
def uncompressed(path: Path) -> Iterator[Path]:
    """`path`, or a temporary copy if it is compressed, for formats that are not read from start to end."""
    if path.suffix.lower() not in _OPENERS:
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = folder / plain_name(path)
        with open_file(path, "rb") as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target)
        yield copy
