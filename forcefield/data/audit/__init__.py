"""Finding mistakes in labelled data. See docs/checks.md.

A false error is worse than a miss: errors need strong evidence, and data that cannot decide get no finding.
"""

from forcefield.data.audit.finding import Finding, settle
from forcefield.data.audit.report import FEW_FILES, Report, audit
from forcefield.data.audit.sets import coverage_findings, leak_findings, offset_findings, repeat_findings
from forcefield.data.audit.summary import format_summary, summarize

__all__ = [
    "FEW_FILES",
    "Finding",
    "Report",
    "audit",
    "coverage_findings",
    "format_summary",
    "leak_findings",
    "offset_findings",
    "repeat_findings",
    "settle",
    "summarize",
]
