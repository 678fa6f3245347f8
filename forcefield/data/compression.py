"""Files whose last suffix may name a compression."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}

READ_FAILURES = (OSError, EOFError, lzma.LZMAError, zlib.error)


def format_suffix(path: Path) -> str:
    """The suffix that names the format, in lower case: ".xyz" for "a.XYZ.gz"."""
    return (Path(path.stem) if path.suffix.lower() in _OPENERS else path).suffix.lower()


def open_file(path: Path, mode: str, **text_options: str) -> IO[Any]:
    stream: IO[Any] = _OPENERS.get(path.suffix.lower(), open)(path, mode, **text_options)
    return stream
