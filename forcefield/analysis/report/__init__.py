"""Self-contained HTML pages on a model: its errors, and a crystal's properties."""

from forcefield.analysis.report.page import properties_page, report_page

__all__ = ["properties_page", "report_page"]
