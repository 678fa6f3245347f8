"""Reports are passed on, and a file's folders tell who made it and where. So a report shows names only."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Any


class FileNames:
    """Knows `paths`, and the absolute paths within `values`. Files of one name are numbered in that order."""

    def __init__(self, paths: Iterable[str], values: Any) -> None:
        user = PurePath(os.path.expanduser("~")).name  # noqa: PTH111 - Path's raises without a home
        self._names: dict[str, str] = {}
        counts: Counter[str] = Counter()
        for path in dict.fromkeys([*paths, *_absolute_paths(values)]):
            if name := PurePath(path).name:
                counts[name] += 1
                shown = ("~" if name == user else name) + (f" ({counts[name]})" if counts[name] > 1 else "")
                if name != path:
                    self._names[path] = shown
        longest_first = sorted(self._names, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def shorten(self, value: Any) -> Any:
        """Text, or mappings and lists that hold text, with the name in place of each path."""
        if isinstance(value, Mapping):
            return {self.shorten(key): self.shorten(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [*map(self.shorten, value)]
        if isinstance(value, str):
            return self._pattern.sub(lambda found: self._names[found[0]], value)
        return value


def _absolute_paths(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        for each in value.items() if isinstance(value, Mapping) else value:
            yield from _absolute_paths(each)
    elif isinstance(value, str) and PurePath(value).is_absolute():
        yield value
