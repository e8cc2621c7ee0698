"""Hawk, Griffin and a Transformer, at equal parameters and tokens.

Usage: python benchmarks/language_models.py FILE [FOLDER]

FILE is a large text, such as the 40 MB of Debian's `dict-gcide`, unpacked. It resumes.
"""

import functools
import statistics
import sys
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict
from timing import print_heading, print_row

from samu_jax import training
from samu_jax.training import process
from samu_jax.training.task import parameter_count

LENGTH, PARAMETERS, SEEDS, RATES = 256, 230_000, 3, (0.003, 0.01, 0.03)
COMMON = {
    "steps": 1500,
    "batch_size": 4,
    "eval_every": 10_000,
    "checkpoint_every": 10_000,
    "data.length": LENGTH,
    "data.test_fraction": 0.005,
    "data.validation_fraction": 0.005,
    "model.layers": 3,
    "model.width": 64,
}
_CELL = {"model.state_size": 96}
_GRIFFIN = {"model.blocks": "recurrent,recurrent,attention", "model.window": 64, "model.heads": 2}
MODELS: dict[str, dict[str, Any]] = {
    "Hawk, SAMU": _CELL,
    "Hawk, RG-LRU": _CELL | {"model.cell": "rglru"},
    "Griffin, SAMU": _CELL | _GRIFFIN,
    "Griffin, RG-LRU": _CELL | _GRIFFIN | {"model.cell": "rglru"},
    "Transformer": {"model.blocks": "attention", "model.heads": 2},
}


def config_of(file: str, settings: dict[str, Any]) -> ConfigDict:
    """The MLP's width makes up the parameters, which are linear in it."""
    config, counts = training.text_config(), []
    config.update_from_flattened_dict(COMMON | settings | {"data.train": file})
    for config.model.expansion in 1.0, 2.0:
        counts.append(parameter_count(training.Text(config).shapes()))
    config.model.expansion = 1 + (PARAMETERS - counts[0]) / (counts[1] - counts[0])
    return config


def main(file: str, folder: str = "runs/language-models") -> None:
    process.keep_freed_memory()
    process.keep_compiled_programs(folder)
    print_heading("model", "parameters", "rate", f"bits at {LENGTH}", f"bits at {8 * LENGTH}")
    for index, (name, settings) in enumerate(MODELS.items()):
        trained = functools.partial(_trained, config_of(file, settings), Path(folder, str(index)))
        rate = min(RATES, key=lambda rate: trained(rate, 0)["validation_loss"])
        results = [trained(rate, seed) for seed in range(SEEDS)]
        bits = []
        for length in LENGTH, 8 * LENGTH:
            scores = (training.evaluate(x["workdir"], length=length) for x in results)
            each = [x["test_bits_per_byte"] for x in scores]
            bits.append(f"{statistics.mean(each):.3f} ± {statistics.stdev(each):.3f}")
        print_row(name, f"{results[0]['parameter_count']:,}", rate, *bits)


def _trained(config: ConfigDict, folder: Path, rate: float, seed: int) -> dict[str, Any]:
    config.optimizer.learning_rate, config.seed = rate, seed
    return training.train(config, folder / f"rate-{rate}-seed-{seed}")


if __name__ == "__main__":
    main(*sys.argv[1:])
