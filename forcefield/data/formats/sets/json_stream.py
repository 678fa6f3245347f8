"""JSON of any size, piece by piece.

The streaming parsers, such as ijson, refuse the NaN that Python writes.
"""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, Any

from forcefield.errors import InputError
from forcefield.storage.compression import open_text

MAX_PIECE = 32_000_000  # characters

_SPACE = re.compile(r"[\s\ufeff]*")
_DECODER = json.JSONDecoder()


def iter_pieces(path: Path, whole: Collection[str]) -> Iterator[Any]:
    """Each value of the file, or its members if it is too long, and so on.

    An object that has one of the keys `whole` is never taken apart.
    """
    with open_text(path) as stream:
        reader = _Reader(path, stream, whole)
        try:
            while reader.peek():
                yield from reader.pieces()
        except RecursionError:
            raise InputError(f"{path}: the JSON is nested too deeply.") from None


class _Reader:
    def __init__(self, path: Path, stream: IO[str], whole: Collection[str]) -> None:
        self._path, self._stream, self._whole = path, stream, whole
        self._text, self._at, self._has_more = "", 0, True
        self._lines = self._characters = 0  # before `_text`

    def peek(self) -> str:
        """The next character that is no space, or "" at the end. A whole piece is then in memory."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if not self._has_more or len(self._text) - self._at >= MAX_PIECE:
                return self._text[self._at : self._at + 1]
            more = self._stream.read(MAX_PIECE)
            self._lines += self._text.count("\n", 0, self._at)
            self._characters += self._at
            self._text, self._at, self._has_more = self._text[self._at :] + more, 0, len(more) == MAX_PIECE

    def pieces(self) -> Iterator[Any]:
        opening = self.peek()
        try:
            value, self._at = _DECODER.raw_decode(self._text, self._at)
        except ValueError as error:
            fault = self._fault(getattr(error, "msg", str(error)), getattr(error, "pos", self._at))
            if opening not in ("[", "{") or not self._has_more:
                raise fault from None
        else:
            yield value
            return
        self._at += 1
        while True:
            if opening == "{":
                if self.peek() != '"' or next(self.pieces()) in self._whole:
                    raise fault
                self._take(":")
            yield from self.pieces()
            if self._take(",]" if opening == "[" else ",}") != ",":
                return

    def _take(self, choices: str) -> str:
        found = self.peek()
        if not found or found not in choices:
            raise self._fault(f"Expecting {' or '.join(map(repr, choices))}", self._at)
        self._at += 1
        return found

    def _fault(self, reason: str, at: int) -> InputError:
        line = self._lines + self._text.count("\n", 0, at) + 1
        limit = f", or one record has more than {MAX_PIECE:,} characters" * self._has_more
        place = f"{self._path}, line {line}, character {self._characters + at + 1} of the file"
        return InputError(f"{place}: the JSON is cut off or damaged{limit} ({reason}).")
