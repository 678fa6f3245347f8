"""Some frames of several files, or what is made of them, whether they are in memory or on disk."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Dataset(Generic[Item]):
    """The items that `fetch` gives for `keys`."""

    fetch: Callable[[int], Item]
    keys: np.ndarray  # [items] int
    is_on_disk: bool

    @classmethod
    def of(cls, items: Sequence[Item]) -> Dataset[Item]:
        return cls(items.__getitem__, np.arange(len(items)), is_on_disk=False)

    @classmethod
    def join(cls, parts: Sequence[Dataset[Item]]) -> Dataset[Item]:
        if len(parts) == 1:
            return parts[0]
        starts = [0, *itertools.accumulate(map(len, parts))]

        def fetch(key: int) -> Item:
            part = bisect.bisect_right(starts, key) - 1
            return parts[part][key - starts[part]]

        return cls(fetch, np.arange(starts[-1]), any(part.is_on_disk for part in parts))

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, position: int) -> Item:
        return self.fetch(int(self.keys[position]))

    def __iter__(self) -> Iterator[Item]:
        return map(self.fetch, map(int, self.keys))

    def take(self, positions: np.ndarray) -> Dataset[Item]:
        """`positions` are numbers or a mask."""
        return Dataset(self.fetch, self.keys[positions], self.is_on_disk)

    def map(self, function: Callable[[Item], Result]) -> Dataset[Result]:
        """Computed now and kept for items in memory, and anew at every use for those on disk."""
        if self.is_on_disk:
            return Dataset(lambda key: function(self.fetch(key)), self.keys, is_on_disk=True)
        return Dataset.of([function(item) for item in self])
