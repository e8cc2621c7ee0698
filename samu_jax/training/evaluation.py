"""Evaluates what a run has saved."""

import inspect
from pathlib import Path
from typing import Any, NamedTuple

from samu_jax.errors import UserError
from samu_jax.paths import user_path
from samu_jax.training.checkpoints import read_latest
from samu_jax.training.findings import Findings
from samu_jax.training.learner import SavedRun, State
from samu_jax.training.report import check_destination, write_report
from samu_jax.training.run_folder import RunFolder
from samu_jax.training.tasks import checked_task


class Option(NamedTuple):
    flag: str
    kind: type
    help: str


# By the keyword of `evaluate`. Each task takes some of them.
OPTIONS = {
    "source": Option("data", str, "A file to score; by default the run's test file."),
    "predictions": Option("predictions", str, "A new CSV file, for each series' prediction."),
    "labelled": Option("labelled", bool, "Whether a table with no header has a column of labels."),
    "prompt": Option("prompt", str, "Text for a language model to continue."),
    "length": Option("length", int, "The bytes to generate, or the length of a memory task."),
    "temperature": Option("temperature", float, "For generation; 0 takes the likeliest byte."),
    "episodes": Option("episodes", int, "How many to play with each seed's policy."),
    "seed": Option("seed", int, "Draws other episodes, examples or text."),
}
_SCORING = "source", "length", "episodes", "seed"


def evaluate(
    workdir: str | Path,
    source: str | Path | None = None,
    implementation: str | None = None,
    report: str | Path | bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Scores a run's latest checkpoint, and changes none of the run's files.

    Args:
        workdir: The run's folder.
        source: A file to score; by default the run's test file.
        implementation: The scan to use in place of the run's, as on a machine with no GPU.
        report: Also writes an HTML page: to this path, or if True to the run's `report.html`.
        **options: The other flags of `eval.py` that the run's task takes, such as `episodes`.
    """
    folder = RunFolder(workdir)
    record, config = folder.record(), folder.config()
    task = checked_task(config)
    config.model.implementation = implementation or config.model.implementation

    given = {k: v for k, v in {"source": source, **options}.items() if v is not None}
    taken = inspect.signature(task.evaluate).parameters
    if name := next((name for name in [*OPTIONS, *given] if name in given.keys() - taken), None):
        flag = OPTIONS[name].flag if name in OPTIONS else name
        raise UserError(f"--{flag} does not apply to a run of the task {config.task!r}")
    if not 0 <= given.get("seed", 0) < 2**32:
        raise UserError(f"--seed is {given['seed']}, but must be from 0 to 2**32 - 1")

    found: dict[str, Any] = {}
    findings: list[Findings] = []
    if report:
        page = folder.path / "report.html" if report is True else user_path(report)
        check_destination(page)
        given["on_findings"] = findings.append

    def restore(shapes: State) -> State:
        found["step"], state = read_latest(folder.checkpoints, shapes)
        return state

    scores = task.evaluate(SavedRun(folder.path, config, record, restore), **given)
    if not report:
        return found | scores
    flags = (f"--{OPTIONS[name].flag}={given[name]}" for name in _SCORING if name in given)
    write_report(page, folder, found | scores, " ".join(flags), *findings)
    return found | scores | {"report": str(page)}
