"""Shows how a run is going: a bar on a terminal, and plain lines in a log."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rich import progress
from rich.console import Console

from samu_jax.errors import plain

Advance = Callable[[int, dict[str, float], bool], None]

_SHOWN = "loss", "return", "validation_"
_LISTED = 12


def format_metrics(metrics: dict[str, float]) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in metrics.items())


def show_data(summary: dict[str, Any]) -> None:
    """Says what was read, so that a misread file is seen before any time goes into it."""
    for key, value in summary.items():
        if isinstance(value, list):
            more = [f"and {len(value) - _LISTED} more"] if len(value) > _LISTED else []
            value = ", ".join(value[:_LISTED] + more) or "none"
        print(plain(f"{key.replace('_', ' ').capitalize()}: {value}"), file=sys.stderr)


@contextlib.contextmanager
def show_progress(workdir: Path, start: int, total: int) -> Iterator[Advance]:
    """Yields `advance(step, metrics, is_milestone)`. Milestones get a line of their own."""
    console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
    bar = progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        progress.TextColumn("{task.description}"),
        console=console,
        disable=not (console.is_terminal or console.is_jupyter),
    )
    task = bar.add_task("compiling", completed=start, total=total)

    def advance(step: int, metrics: dict[str, float], is_milestone: bool) -> None:
        shown = {k: v for k, v in metrics.items() if k.startswith(_SHOWN)}
        bar.update(task, completed=step, description=f"loss {metrics['loss']:.4g}")
        if is_milestone:
            console.print(f"step {step}/{total}  {format_metrics(shown)}")

    name = plain(workdir)
    console.print(f"Resuming {name} from step {start}." if start else f"Training in {name}.")
    with bar:
        yield advance
