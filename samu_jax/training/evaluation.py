"""Evaluates what a run has saved."""

import inspect
from pathlib import Path
from typing import Any, NamedTuple

from samu_jax.errors import UserError
from samu_jax.paths import user_path
from samu_jax.training.report import check_destination, write_report
from samu_jax.training.saved_run import load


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
    "length": Option(
        "length", int, "The tokens to generate, or of each example or window to score."
    ),
    "temperature": Option("temperature", float, "For generation; 0 takes the likeliest token."),
    "top_k": Option("top_k", int, "Samples among this many of the likeliest tokens."),
    "top_p": Option("top_p", float, "Samples among the fewest tokens with this much probability."),
    "stop": Option("stop", str, "A token that ends the text; by default the tokenizer's own."),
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
    run = load(workdir, implementation)
    given = {k: v for k, v in {"source": source, **options}.items() if v is not None}
    taken = inspect.signature(run.task.evaluate).parameters
    if name := next((name for name in [*OPTIONS, *given] if name in given.keys() - taken), None):
        if name not in OPTIONS:
            raise UserError(f"evaluate has no keyword {name}; it has {', '.join(OPTIONS)}")
        raise UserError(
            f"--{OPTIONS[name].flag} does not apply to a run of the task {run.config.task!r}"
        )
    if not 0 <= given.get("seed", 0) < 2**32:
        raise UserError(f"--seed is {given['seed']}, but must be from 0 to 2**32 - 1")
    if (predictions := given.get("predictions")) and user_path(predictions).exists():
        raise UserError(f"{predictions} already exists; name a new file with --predictions")
    if not report:
        return {"step": run.step} | run.task.evaluate(run.state, **given)

    if not run.folder:
        raise UserError(f"--report is about a run, but {workdir} is only a checkpoint")
    page = run.folder.path / "report.html" if report is True else user_path(report)
    check_destination(page)
    scores = {"step": run.step} | run.task.evaluate(run.state, report=True, **given)
    findings: Any = scores.pop("findings")
    flags = (f"--{OPTIONS[name].flag}={given[name]}" for name in _SCORING if name in given)
    write_report(page, run.folder, scores, " ".join(flags), findings)
    return scores | {"report": str(page)}
