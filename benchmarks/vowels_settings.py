"""Compares settings for JapaneseVowels on validation data alone; the test file is never read.

Each seed holds out a different 30% of the training file.
"""

import statistics
import tempfile

from samu_jax import training

SEEDS = range(10, 14)
CANDIDATES = [
    {"model.layers": layers, "model.bidirectional": bidirectional, "model.dropout": dropout}
    for layers, bidirectional in [(1, False), (1, True), (2, True)]
    for dropout in (0.2, 0.4)
]


def validate(settings: dict, seed: int) -> dict:
    config = training.load_config("vowels")
    fixed = {"seed": seed, "data.test": "", "data.validation_fraction": 0.3}
    config.update_from_flattened_dict(settings | fixed)
    with tempfile.TemporaryDirectory() as workdir:
        return training.train(config, workdir)


if __name__ == "__main__":
    for settings in CANDIDATES:
        results = [validate(settings, seed) for seed in SEEDS]
        accuracy = statistics.mean(result["validation_accuracy"] for result in results)
        loss = statistics.mean(result["validation_loss"] for result in results)
        print(f"{settings}: accuracy {accuracy:.3f}, loss {loss:.3f}", flush=True)
