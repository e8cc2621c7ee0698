"""Runs the study of docs/choosing-a-cell.md, and writes its raw results. It resumes.

Usage: python benchmarks/study.py --plaid=FOLDER --shakespeare=FILE [--fashion=FOLDER]

The page says where the data is published. `study_tables.py` turns the results into its tables.
"""

import argparse
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import study_data
from study_tables import CELLS, PROFILED, RESULTS, USES

from samu_jax import comparison, training
from samu_jax.comparison.records import to_csv


class Task(NamedTuple):
    config: str
    settings: dict[str, Any]
    learning_rates: tuple[float, ...] = (0.003, 0.01, 0.03)


_EVERY_TASK = {"model.state_size": 64, "eval_every": 10_000, "checkpoint_every": 10_000}
_SERIES = {
    "data.target": "class",
    "data.differences": False,
    "data.time_axis": 1,
    "model.stride": 0,  # A convolution would do some of the cell's work.
    "model.bidirectional": False,
    "model.width": 32,
}
_RL_RATES = 0.001, 0.003, 0.01


def tasks(arguments: argparse.Namespace) -> dict[str, Task]:
    fashion = study_data.permuted_fashion(arguments.fashion, arguments.workdir)
    plaid = study_data.plaid(arguments.plaid, arguments.workdir)
    return {
        "Selective copying": Task(
            "memory", {"steps": 1000, "memory.length": 32, "memory.test_lengths": ""}
        ),
        "Tiny Shakespeare": Task(
            "text",
            {
                "steps": 800,
                "data.train": arguments.shakespeare,
                "data.length": 64,
                "model.width": 64,
            },
        ),
        "Repeat first": Task("ppo", {"env.name": "repeat_first"}, _RL_RATES),
        "Repeat previous": Task("ppo_long_memory", {"total_steps": 1_000_000}, _RL_RATES),
        "Fashion-MNIST": Task(
            "series",
            _SERIES
            | fashion
            | {"steps": 1200, "data.validation_fraction": 0.1, "model.dropout": 0.0},
        ),
        "PLAID": Task(
            "series",
            _SERIES
            | plaid
            | {
                "steps": 1000,
                "batch_size": 16,
                "data.validation_fraction": 0.2,
                "model.dropout": 0.1,
            },
        ),
    }


def controller_use(folder: Path, record: comparison.Record) -> list[float]:
    """The share of its range that each control spans, as a mean over layers, for the first seed."""
    if record.cell not in PROFILED or record.seed != 0:
        return [math.nan] * len(USES)
    run = training.load(folder / record.cell.replace(":", "-") / record.tuned / "seed-0")
    layers = run.task.evaluate(run.state, report=True)["findings"].profiles.values()
    return np.mean([(layer.eta.use, layer.delta.use) for layer in layers], axis=0).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plaid", type=Path, required=True, help="It has PLAID_TRAIN.ts.")
    parser.add_argument("--shakespeare", required=True)
    parser.add_argument("--fashion", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--workdir", type=Path, default="runs/study")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--out", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    arguments.workdir.mkdir(parents=True, exist_ok=True)
    jax.config.update("jax_compilation_cache_dir", str(arguments.workdir / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

    rows = []
    for name, task in tasks(arguments).items():
        config = training.load_config(task.config)
        config.update_from_flattened_dict(_EVERY_TASK | task.settings)
        folder = arguments.workdir / name.lower().replace(" ", "-")
        tune = {"optimizer.learning_rate": task.learning_rates}
        comparison.compare(config, folder, list(CELLS), arguments.seeds, tune, arguments.jobs)
        for record in comparison.read_records(folder / "comparison.csv"):
            rows.append((name, *record, *controller_use(folder, record)))
    arguments.out.write_bytes(to_csv(rows, ("task", *comparison.Record._fields, *USES)))


if __name__ == "__main__":
    main()
