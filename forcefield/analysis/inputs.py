"""The structures that a model is run on, and the files that a result must not replace."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from forcefield.data.frame import Frame
from forcefield.data.options import ReadOptions
from forcefield.data.reading import Data, iter_frames, said_once, sources_of
from forcefield.data.settings import Source
from forcefield.data.writing import check_xyz_output, refuse_overwriting
from forcefield.errors import InputError, as_path, refuse_unknown
from forcefield.model.loading import ModelLike
from forcefield.storage.files import real_path


class Inputs:
    """The `options` that `caller` got for the reader are checked at once, and the files as they are read."""

    def __init__(self, caller: Callable, model: ModelLike, data: Data, options: dict[str, Any]) -> None:
        refuse_unknown(options, caller, ReadOptions)
        self.sources = sources_of(data, options, "data")
        given = [model, *(each.path for each in self.sources)]
        self.paths = [as_path(each, "model") for each in given if isinstance(each, str | os.PathLike)]

    def frames(self) -> Iterator[Frame]:
        """For work that needs no labels."""
        with said_once():
            for source in self.sources:
                yield from iter_frames(source, labels_used=False)

    def page(self, report: object) -> Path | None:
        """The HTML file to write, if one is named."""
        if report is None:
            return None
        refuse_overwriting(page := as_path(report, "report"), self.paths)
        if page.suffix.lower() not in (".html", ".htm") or page.is_dir() or not page.parent.is_dir():
            raise InputError(
                f"report must be a file that ends in .html, in a folder that exists, not {page}."
            )
        return page

    def output_for_labelling(self, output: object) -> Path:
        """Users label such a file in place, and then repeat the command."""
        check_xyz_output(path := as_path(output, "output"), self.paths)
        if real_path(path).is_file() and not _is_unlabelled(real_path(path)):
            raise InputError(
                f"{path} holds more than unlabelled frames, and is not replaced. Name another file."
            )
        return path


def _is_unlabelled(path: Path) -> bool:
    try:
        frames = iter_frames(Source(path, ReadOptions()))
        return all(each.energy is None and each.forces is None and each.stress is None for each in frames)
    except InputError:
        return not path.stat().st_size
