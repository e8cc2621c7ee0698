"""Runs the study of docs/choosing-a-cell.md, and writes its raw results. It resumes.

Usage: python benchmarks/study.py --plaid=FOLDER [--tasks=NAME,NAME]

The page says where the data is published. `study_tables.py` turns the results into its tables.
Commands with different `--tasks` can run side by side, each on a core of its own.
"""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import study_data
from ml_collections import ConfigDict
from study_tables import CELLS, PROFILED, RESULTS, USES

from samu_jax import comparison, training
from samu_jax.comparison.grid import Grid
from samu_jax.comparison.records import to_csv
from samu_jax.comparison.stages import best_settings
from samu_jax.training import process


class Task(NamedTuple):
    config: str
    settings: dict[str, Any]
    first_rate: float = 0.01


_RATE = "optimizer.learning_rate"
_RATES = 0.00003, 0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0
_EVERY_TASK = {
    "model.state_size": 64,
    "eval_every": 10_000,
    "checkpoint_every": 10_000,
}
_TEXT = {
    "steps": 1200,
    "batch_size": 4,
    "data.length": 256,
    "data.test_fraction": 0.005,
    "data.validation_fraction": 0.005,
    "model.width": 64,
}
_SERIES = {
    "steps": 1000,
    "batch_size": 16,
    "data.target": "class",
    "data.time_axis": 1,
    "model.bidirectional": False,
}
_PPO = {"total_steps": 1_000_000}


def tasks(arguments: argparse.Namespace) -> dict[str, Task]:
    files = arguments.workdir / f"data-{arguments.tasks}"
    files.mkdir(parents=True, exist_ok=True)
    text = study_data.dictionary(arguments.gcide, files)
    fashion = study_data.permuted_fashion(arguments.fashion, files) | {"model.dropout": 0.0}
    plaid = study_data.plaid(arguments.plaid, files) | {"model.dropout": 0.1}
    copying = {"steps": 1000, "memory.length": 32, "memory.test_lengths": ""}
    return {
        "Selective copying": Task("memory", copying),
        "Dictionary": Task("text", _TEXT | text),
        "Repeat first": Task("ppo_long_memory", _PPO | {"env.name": "repeat_first"}, 0.003),
        "Repeat previous": Task("ppo_long_memory", _PPO, 0.01),
        "Fashion-MNIST": Task("series", _SERIES | fashion),
        "PLAID": Task("series", _SERIES | plaid | {"data.validation_fraction": 0.2}),
    }


def config_of(task: Task) -> ConfigDict:
    # Not the recipes: a convolution and filters would do the cell's work, and dropout isn't needed.
    plain = {"series": training.series_config, "text": training.text_config}
    config = plain[task.config]() if task.config in plain else training.load_config(task.config)
    config.update_from_flattened_dict(_EVERY_TASK | task.settings)
    return config


def rates_around_the_best(config: ConfigDict, folder: Path, cell: str, first: float) -> list[float]:
    """Adds rates until the best has a neighbour on each side. A tie goes to the earlier one."""
    rates, best = [first], first
    while True:
        place = _RATES.index(best)
        if not (untried := [x for x in _RATES[max(place - 1, 0) : place + 2] if x not in rates]):
            return rates
        rates += untried
        best = best_settings(Grid(config, folder, [cell], 2, {_RATE: rates}))[cell][_RATE]


def controller_use(folder: Path, record: comparison.Record) -> list[float]:
    """The share of its range that each control spans, as a mean over layers, for the first seed."""
    if record.cell not in PROFILED or record.seed != 0:
        return [math.nan] * len(USES)
    run = training.load(folder / record.cell.replace(":", "-") / record.tuned / "seed-0")
    layers = run.task.evaluate(run.state, report=True)["findings"].profiles.values()
    return np.mean([(layer.eta.use, layer.delta.use) for layer in layers], axis=0).tolist()


def compare(task: Task, folder: Path, seeds: int) -> None:
    """Each cell has a comparison of its own, since each tries its own rates."""
    config = config_of(task)
    for cell, own in zip(CELLS, cell_folders(folder), strict=True):
        if not (own / "comparison.csv").exists():
            rates = rates_around_the_best(config, own, cell, task.first_rate)
            comparison.compare(config, own, [cell], seeds, {_RATE: rates})


def cell_folders(folder: Path) -> Iterator[Path]:
    return (folder / cell.replace(":", "-") for cell in CELLS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plaid", type=Path, required=True, help="It has PLAID_TRAIN.ts.")
    parser.add_argument("--gcide", type=Path, default="/usr/share/dictd/gcide.dict.dz")
    parser.add_argument("--fashion", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--workdir", type=Path, default="runs/study")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--tasks", default="all", help="Trains only these, and writes no results.")
    arguments = parser.parse_args()
    process.keep_freed_memory()
    jax.config.update("jax_compilation_cache_dir", str(arguments.workdir / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

    known, rows = tasks(arguments), []
    folders = {name: arguments.workdir / name.lower().replace(" ", "-") for name in known}
    for name in known if arguments.tasks == "all" else arguments.tasks.split(","):
        compare(known[name], folders[name], arguments.seeds)
    if arguments.tasks == "all":
        for name, folder in folders.items():
            for own in cell_folders(folder):
                for record in comparison.read_records(own / "comparison.csv"):
                    rows.append((name, *record, *controller_use(own, record)))
        RESULTS.write_bytes(to_csv(rows, ("task", *comparison.Record._fields, *USES)))


if __name__ == "__main__":
    main()
