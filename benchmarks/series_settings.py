"""Compares the recipe of `configs/series.py` with its neighbours, on validation data alone.

Usage: python benchmarks/series_settings.py A_TRAIN.ts B_TRAIN.ts ...

Each candidate trains on 70% of each training file, and is scored on the rest. No test file is read.
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

from timing import print_heading, print_row

from samu_jax import training

SEED = 100
NONE = {"model.filters": 0, "model.own_scale": False, "model.crop": 0.0}
CANDIDATES: dict[str, dict] = {
    "plain layers": NONE,
    "own scale": NONE | {"model.own_scale": True},
    "own scale and crop": {"model.filters": 0},
    "the recipe": {},
    "with a ReLU": {"model.activation": "relu"},
    "with twice the crop": {"model.crop": 0.2},
}


def validation_accuracy(file: str, settings: dict) -> float:
    config = training.load_config("series")
    config.update_from_flattened_dict(settings | {"eval_every": 10_000})
    config.seed, config.data.train = SEED, file
    config.data.test_fraction, config.data.validation_fraction = 0.0, 0.3
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        result = training.train(config, folder)
    return result["validation_accuracy"]


def main(files: list[str]) -> None:
    print_heading("candidate", *(Path(file).stem for file in files))
    for name, settings in CANDIDATES.items():
        print_row(name, *(f"{validation_accuracy(file, settings):.3f}" for file in files))


if __name__ == "__main__":
    main(sys.argv[1:])
