"""One self-contained HTML page on a model and its errors."""

from forcefield.analysis.report.page import report_page, write_report

__all__ = ["report_page", "write_report"]
