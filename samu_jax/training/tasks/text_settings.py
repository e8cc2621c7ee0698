"""The settings of the task `text`."""

import math

from samu_jax.training.settings import (
    FORWARD,
    FRACTION,
    HAWK,
    NOT_NEGATIVE,
    OF_SUPERVISED_TASKS,
    POSITIVE,
    Setting,
    with_defaults,
)

OF_HEAD = {
    "model.tied": Setting(False, "The head is the embedding."),
    "model.logit_cap": Setting(
        0.0, "Unless it is 0, a tanh keeps the logits within this size.", NOT_NEGATIVE
    ),
}

SETTINGS = with_defaults(
    {
        **OF_SUPERVISED_TASKS,
        **HAWK,
        **OF_HEAD,
        **FORWARD,
        "data.train": Setting(
            "",
            "A text file, a folder or JSON Lines of documents, or a .bin or .npy of token ids.",
            ("the path of a text file", bool),
            is_file=True,
        ),
        "data.validation": Setting("", "Another, to validate on.", is_file=True),
        "data.test": Setting("", "Another, to score at the end.", is_file=True),
        "data.test_fraction": Setting(
            0.1, "With no test file, this last part of the text is scored.", FRACTION
        ),
        "data.validation_fraction": Setting(
            0.02, "With no validation file, the last part of the rest.", FRACTION
        ),
        "data.length": Setting(128, "The tokens in each random window of an update.", POSITIVE),
        "data.tokenizer": Setting(
            "", "A tokenizer.json, its folder or its hub name. With none, the tokens are bytes."
        ),
        "data.vocabulary": Setting(
            0, "How many token ids there are; with 0, the tokenizer's.", NOT_NEGATIVE
        ),
    },
    {
        "steps": 1500,
        "batch_size": 16,
        "model.state_size": 128,
        "model.width": 128,
        "model.r_min": 0.5,
        "model.r_max": 0.99,
        "model.max_phase": math.pi / 4,
        "optimizer.learning_rate": 5e-3,
        "optimizer.warmup_fraction": 0.05,
        "optimizer.weight_decay": 0.2,
    },
)
