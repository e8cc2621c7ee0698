"""Shows how a run is going: a bar on a terminal, and plain lines in a log."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from rich import progress
from rich.console import Console

Advance = Callable[[int, dict[str, float], bool], None]

_SHOWN = "loss", "return", "validation_"


def format_metrics(metrics: dict[str, float]) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in metrics.items())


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

    console.print(f"Resuming {workdir} from step {start}." if start else f"Training in {workdir}.")
    with bar:
        yield advance
