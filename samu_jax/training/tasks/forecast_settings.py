"""The settings of the task `forecast`."""

import math
import re

import numpy as np

from samu_jax.training.settings import (
    DEEP,
    NOT_NEGATIVE,
    OF_SUPERVISED_TASKS,
    POSITIVE,
    Setting,
    with_defaults,
)
from samu_jax.training.tasks import series_settings

OF_FILES = "ignore_columns", "channel_columns", "decimal", "time_format"


def _is_split(text: str) -> bool:
    if not re.fullmatch(r"( *(\d+\.?\d*|\.\d+) *(,|$)){3}", text) or text.endswith(","):
        return False
    sizes = np.array(text.split(","), float)
    return sizes[0] > 0 and (sizes.sum() <= 1 + 1e-9 or not (sizes % 1).any())


SETTINGS = with_defaults(
    {
        **OF_SUPERVISED_TASKS,
        **DEEP,
        "data.train": Setting(
            "", "A table with one time step a row.", ("the path of a table", bool), is_file=True
        ),
        "data.time_column": Setting(
            "", "By default date, time, timestamp, datetime or ds, or else the first."
        ),
        "data.horizon": Setting(96, "The steps to forecast.", POSITIVE),
        "data.context": Setting(
            0,
            "The steps that a forecast is made from. With 0, 3.5 horizons and at least 64.",
            NOT_NEGATIVE,
        ),
        "data.split": Setting(
            "0.7,0.1,0.2",
            "The rows to train on, to validate and to test, in order: counts or shares.",
            ("three counts, or three shares that add up to at most 1", _is_split),
        ),
        "data.season": Setting(
            0,
            "The steps that the naive forecast repeats. With 0, a day, a week or a year.",
            NOT_NEGATIVE,
        ),
        "model.most_tokens": Setting(
            28, "The context is cut into at most this many tokens.", POSITIVE
        ),
        **{f"data.{key}": series_settings.SETTINGS[f"data.{key}"] for key in OF_FILES},
    },
    {
        "steps": 3000,
        "batch_size": 128,
        "checkpoint_every": 1000,
        "keep_best": True,
        "model.state_size": 64,
        "model.r_min": 0.5,
        "model.r_max": 0.99,
        "model.max_phase": math.pi,
        "model.dropout": 0.4,
        "optimizer.learning_rate": 1e-3,
        "optimizer.weight_decay": 0.05,
    },
)
