"""Summarise labelled data, and look for mistakes in them."""

import argparse
import json

from forcefield.cli.arguments import add_inputs, add_json_flag, add_reader_flags, reader_flags
from forcefield.data.options import ReadOptions
from forcefield.data.reading import iter_labelled
from forcefield.errors import RunError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_inputs(
        parser, "files of labelled structures; give training and test data together to find shared frames"
    )
    add_json_flag(parser)
    add_reader_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    options = ReadOptions(**reader_flags(arguments))

    from forcefield.data import audit  # the neighbour search imports torch

    reports = [
        audit.audit(str(path), iter_labelled(path, options)) for path in dict.fromkeys(arguments.inputs)
    ]
    findings = []
    for number, report in enumerate(reports):
        findings += [*report.findings, *audit.duplicate_findings([report])]
        findings += audit.leak_findings(reports[:number], [report])
    findings += [*audit.offset_findings(reports), *audit.coverage_findings(reports)]
    summaries = {report.file: audit.summarize(report.tally) for report in reports}
    errors = [each for each in findings if each.severity == "error"]
    if arguments.json:
        print(
            json.dumps({"files": summaries, "findings": [each.as_mapping() for each in findings]}, indent=2)
        )
    else:
        for file, summary in summaries.items():
            print(f"{file}\n{audit.format_summary(summary)}\n")
        for finding in findings:
            print(f"{finding.severity}: {finding}" + f" {finding.advice}" * (finding in errors))
        print(f"{len(errors)} error(s), {len(findings) - len(errors)} warning(s).")
    if errors:
        raise RunError("the data did not pass the check.")
