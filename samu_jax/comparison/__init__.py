"""Compares cells on one config, over seeds."""

from samu_jax.comparison.records import Record, read_records
from samu_jax.comparison.stages import compare
from samu_jax.comparison.statistics import Interval, Summary, summarize

__all__ = ["Interval", "Record", "Summary", "compare", "read_records", "summarize"]
