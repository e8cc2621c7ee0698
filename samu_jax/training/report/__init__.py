"""One self-contained HTML page about a run."""

from samu_jax.training.report.page import check_destination, write_report

__all__ = ["check_destination", "write_report"]
