"""Chooses the recipe of `configs/series.py`, on validation data alone.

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
COMMON = {"data.differences": True, "model.stride": 2, "eval_every": 10_000}
KEYS = "model.width", "model.state_size", "model.layers", "model.dropout", "steps"
CANDIDATES = [
    (32, 32, 2, 0.2, 2000),
    (48, 64, 2, 0.4, 2000),
    (48, 64, 2, 0.4, 3000),
    (48, 64, 3, 0.4, 3000),
]


def validation_accuracy(file: str, settings: dict) -> float:
    config = training.series_config()
    config.update_from_flattened_dict(COMMON | settings)
    config.seed, config.data.train = SEED, file
    config.data.test_fraction, config.data.validation_fraction = 0.0, 0.3
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        result = training.train(config, folder)
    return result["validation_accuracy"]


def main(files: list[str]) -> None:
    print_heading(*KEYS, *(Path(file).stem for file in files))
    for candidate in CANDIDATES:
        settings = dict(zip(KEYS, candidate, strict=True))
        print_row(*candidate, *(f"{validation_accuracy(file, settings):.3f}" for file in files))


if __name__ == "__main__":
    main(sys.argv[1:])
