"""Chooses the recipe of `configs/series.py`, on validation data alone.

Usage: python benchmarks/series_settings.py A_TRAIN.ts B_TRAIN.ts ...

Each candidate trains on 70% of each training file, and is scored on the rest. No test file is read.
"""

import contextlib
import io
import statistics
import sys
import tempfile
from pathlib import Path

from timing import print_heading, print_row

from samu_jax import training

SEED = 100
COMMON = {"data.differences": True, "model.stride": 2, "steps": 2000, "eval_every": 2000}
CANDIDATES = {
    "width 32, dropout 0.2": {"model.width": 32, "model.state_size": 32, "model.dropout": 0.2},
    "width 48, dropout 0.4": {"model.width": 48, "model.state_size": 64, "model.dropout": 0.4},
}


def validation_scores(file: str, settings: dict) -> tuple[float, float]:
    config = training.series_config()
    config.update_from_flattened_dict(COMMON | settings)
    config.seed, config.data.train = SEED, file
    config.data.test_fraction, config.data.validation_fraction = 0.0, 0.3
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        result = training.train(config, folder)
    return result["validation_accuracy"], result["validation_loss"]


def main(files: list[str]) -> None:
    print_heading("recipe", *(Path(file).stem for file in files), "mean accuracy", "mean loss")
    for name, settings in CANDIDATES.items():
        accuracies, losses = zip(
            *(validation_scores(file, settings) for file in files), strict=True
        )
        means = map(statistics.mean, (accuracies, losses))
        print_row(name, *(f"{figure:.3f}" for figure in (*accuracies, *means)))


if __name__ == "__main__":
    main(sys.argv[1:])
