"""One self-contained HTML page on a model and its errors."""

from forcefield.analysis.report.page import write_report

__all__ = ["write_report"]
