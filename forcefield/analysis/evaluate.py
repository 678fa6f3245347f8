"""A model's errors against labelled structures."""

import logging
import os
from typing import Any

from forcefield.analysis.breakdown import Breakdown
from forcefield.analysis.inputs import Inputs
from forcefield.analysis.metrics import Errors
from forcefield.analysis.verdict import judge_model
from forcefield.data.checking import audited
from forcefield.data.reading import Data, said_once
from forcefield.errors import FrameError, InputError
from forcefield.model.loading import ModelLike, as_potential, info
from forcefield.storage.files import write_text

logger = logging.getLogger(__name__)


def evaluate(
    model: ModelLike,
    data: Data,
    *,
    report: str | os.PathLike[str] | None = None,
    dispersion: str | None = None,
    device: str = "auto",
    **options: Any,
) -> dict[str, Errors]:
    """The MAE and RMSE of each quantity, by the name of each file, or of the structures in memory.

    `report` is an HTML page of plots and tables to write. The `options` are those of `data.read`.
    """
    inputs = Inputs(evaluate, model, data, options)
    page = inputs.page(report)
    potential = as_potential(model, device=device, dispersion=dispersion)
    sources = [*dict.fromkeys(inputs.sources)]
    try:
        with said_once():
            audit, frames = audited(sources)
            sets = {
                source.name: Breakdown(potential, potential.predict(each, relative_energies=True))
                for source, each in zip(sources, frames, strict=True)
            }
    except FrameError as error:
        raise InputError(f"{error} `forcefield convert --drop` leaves such frames out.") from None
    if page:
        from forcefield.analysis.report import report_page  # matplotlib takes a while to import

        title = str(model) if isinstance(model, str | os.PathLike) else "A model"
        settings = {"model": info(potential)["settings"], "provenance": potential.provenance}
        write_text(page, report_page(title, potential, sets, judge_model(sets), [audit], settings))
        logger.info("Wrote %s", page)
    return {name: each.total.errors() for name, each in sets.items()}
