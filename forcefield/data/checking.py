"""Auditing files as one set: for its own sake, or before their frames are used."""

import functools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from forcefield.data import audit
from forcefield.data.frame import Frame
from forcefield.data.reading import Data, iter_labelled, said_once, sources_of, usable
from forcefield.data.settings import Source
from forcefield.errors import InputError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Verdict:
    summaries: dict[str, dict[str, Any]]  # by file, or one for them all
    findings: list[audit.Finding]

    @property
    def errors(self) -> list[audit.Finding]:
        return [each for each in self.findings if each.severity == "error"]

    def as_mapping(self) -> dict[str, Any]:
        return {
            "files": self.summaries,
            "findings": [one for each in self.findings for one in each.as_mappings()],
        }

    def __str__(self) -> str:
        lines = [f"{name}\n{audit.format_summary(summary)}\n" for name, summary in self.summaries.items()]
        for each in self.findings:
            lines.append(f"{each.severity}: {each}" + f" {each.advice}" * (each.severity == "error"))
        errors = len(self.errors)
        return "\n".join([*lines, f"{errors} error(s), {len(self.findings) - errors} warning(s)."])


def check(data: Data, *, by_file: bool = False, **options: Any) -> Verdict:
    """Many files get one summary, unless `by_file`. The `options` are those of `read`."""
    sources = [*dict.fromkeys(sources_of(data, options, "data"))]
    by_file |= len(sources) <= audit.FEW_FILES
    with said_once():
        report = audit.audit(sources, iter_labelled, summaries=by_file)
    findings = [*report.findings, *audit.repeat_findings(report, across_parts=True)]
    findings += [*audit.offset_findings([report]), *audit.coverage_findings(report)]
    summaries = report.summaries if by_file else {report.file: audit.summarize(report.statistics)}
    return Verdict(summaries, findings)


def audited(
    sources: Sequence[Source], drop: bool = False, as_stored: bool = False
) -> tuple[audit.Report, list[Iterator[Frame]]]:
    """Warn of all findings, and then stream each source's frames again, without their placeholders.

    `drop` leaves out the frames with an error, and refuses an error of whole files. `as_stored` keeps the
    placeholders. Either lets frames lack labels.
    """
    read = functools.partial(iter_labelled, needs_labels=not (drop or as_stored))
    report = audit.audit(sources, read)
    for finding in [*report.findings, *audit.offset_findings([report])]:
        if drop and finding.severity == "error" and not len(finding.frames):
            raise InputError(f"{finding}\nDropping frames does not mend that.")
        logger.warning("%s%s", finding, " Leaving out those labels." * bool(finding.label and not as_stored))
    is_dropped = report.faulty_frames() & drop

    def frames(source: Source, start: int) -> Iterator[Frame]:
        for number, entry in enumerate(read(source), start):
            if not is_dropped[number]:
                yield usable(entry) if as_stored else report.cleaned(number, usable(entry))

    return report, [*map(frames, sources, report.files.starts)]
