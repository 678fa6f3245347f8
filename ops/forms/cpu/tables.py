"""A schedule as the arrays of integers that the native runtime replays.

Each word of a call is `slots[slot] + partition · strides[stride] + factor · numbers[number]`, and its entry
is those four. The numbers are one, the count of partitions, and whether the tile is its partition's first.
Then come, for each size, its reach, the tile's first row and the tile's count of rows.
"""

import array
from collections.abc import Sequence

import torch

from ops.forms.cpu import driver
from ops.forms.cpu.driver import Storage
from ops.forms.cpu.schedule import Address, Count, Number, Schedule, Word
from ops.forms.flow import Index, Key, Size
from ops.kernels.compiler import Recipe

_PLAIN = {Count.PARTITIONS: 1, Count.IS_FIRST_TILE: 2}
_OF_A_SIZE = {Count.REACH: 3, Count.FIRST_ROW_OF_TILE: 4, Count.ROWS_OF_TILE: 5}


class Tables:
    """The slots are of the `stored` buffers, of the keys that are `given`, of the `recipes`, and a zero."""

    def __init__(
        self, schedule: Schedule, given: Sequence[Key], sizes: Sequence[Size], dtype: torch.dtype
    ) -> None:
        calls = [call for stage in schedule.stages for call in stage]
        if max(map(len, calls), default=0) > driver.LONGEST_CALL or len(sizes) > driver.MOST_SIZES:
            limits = f"{driver.LONGEST_CALL} words in a call and {driver.MOST_SIZES} sizes"
            raise ValueError(
                f"a step has too many operands, or a chain too many sizes: the limits are {limits}"
            )
        self._sizes, self._dtype = sizes, dtype
        self.stored = {key: storage for key, storage in schedule.storage.items() if key not in given}
        words = (word for call in calls for word in call if isinstance(word, Address | Recipe))
        self.used = [*dict.fromkeys(word.key if isinstance(word, Address) else word for word in words)]
        self.recipes = [each for each in self.used if isinstance(each, Recipe)]
        self.slots = {each: at for at, each in enumerate([*self.stored, *given, *self.recipes, None])}
        self.storage = array.array("q")
        for key, storage in self.stored.items():
            self.storage.extend((storage, sizes.index(key.rows), self.row_bytes(key)))
        self.stages = [(len(stage), array.array("q")) for stage in schedule.stages]
        for stage, (_, table) in zip(schedule.stages, self.stages, strict=True):
            for call in stage:
                table.extend([len(call), *(each for word in call for each in self._entry(word))])

    def row_bytes(self, key: Key) -> int:
        return 8 if isinstance(key, Index) else key.width * self._dtype.itemsize

    def _entry(self, word: Word) -> tuple[int, int, int, int]:
        zero = self.slots[None]
        if isinstance(word, int):
            return zero, zero, 0, word
        if isinstance(word, Number):
            return zero, zero, _PLAIN.get(word.kind) or self._place(word.kind, word.size), 1
        if not isinstance(word, Address):
            return self.slots[word], zero, 0, 0
        slot, storage = self.slots[word.key], self.stored.get(word.key, Storage.OWN)  # type: ignore[arg-type]
        stride = slot if storage >= Storage.COPY and not word.of_first_partition else zero
        step = self.row_bytes(word.key) * (word.at_tile and storage != Storage.TILE)
        return slot, stride, self._place(Count.FIRST_ROW_OF_TILE, word.key.rows), step

    def _place(self, kind: Count, size: Size) -> int:
        return _OF_A_SIZE[kind] + 3 * self._sizes.index(size)
