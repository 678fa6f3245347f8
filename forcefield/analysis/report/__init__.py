"""One self-contained HTML page on a model and its errors."""

from forcefield.analysis.report.page import report_page

__all__ = ["report_page"]
