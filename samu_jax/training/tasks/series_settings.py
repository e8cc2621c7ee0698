"""The settings of the task `series`."""

import math

from samu_jax.data.layout import is_time_format
from samu_jax.models.filter_bank import BANDS
from samu_jax.training.settings import (
    DEEP,
    FORWARD,
    FRACTION,
    NOT_NEGATIVE,
    OF_SUPERVISED_TASKS,
    POSITIVE,
    Setting,
    one_of,
    with_defaults,
)

_TIME_FORMAT = "auto, number, duration, ISO8601, or a format such as %d/%m/%Y", is_time_format

_OF_FILES = {
    "data.label_column": Setting(
        "",
        "By default label, class or target. Several names give several numeric targets.",
    ),
    "data.series_column": Setting("", "Names each series; by default series, series_id or id."),
    "data.time_column": Setting("", "Selects one time step a row."),
    "data.group_column": Setting(
        "", "Series with the same value here, such as a subject, stay in one split."
    ),
    "data.ignore_columns": Setting(
        "", "Names or patterns such as note*, with commas between. Row numbers are ignored anyway."
    ),
    "data.channel_columns": Setting(
        "", "The only columns that are values. With one series a row, each pattern is a channel."
    ),
    "data.target": Setting(
        "auto",
        "class or number. By itself: fractions are numbers, and words or codes are classes.",
        one_of("auto", "class", "number"),
    ),
    "data.labels_per": Setting(
        "auto",
        "series or step. By itself: step for an array y of [series, time], and otherwise series.",
        one_of("auto", "series", "step"),
    ),
    "data.unlabelled": Setting(
        "auto", "A label that marks a step with none, such as -1. Blanks and NaN always do."
    ),
    "data.label_case": Setting(
        "auto",
        "fold makes Walk and walk one class, and keep makes two. By itself, it asks.",
        one_of("auto", "fold", "keep"),
    ),
    "data.decimal": Setting(
        "auto",
        "The decimal mark. It is needed only if no number settles it, as with 1,250.",
        one_of("auto", ".", ","),
    ),
    "data.time_format": Setting(
        "auto", "number, duration, ISO8601, or a format such as %d/%m/%Y %H:%M.", _TIME_FORMAT
    ),
    "data.time_axis": Setting(
        0,
        "1 or 2, the axis of time in an array x. 0 takes 1, and asks if that is the shorter.",
        one_of(0, 1, 2),
    ),
}

SETTINGS = with_defaults(
    {
        **OF_SUPERVISED_TASKS,
        **DEEP,
        "model.bidirectional": FORWARD["model.bidirectional"]._replace(default=True, rule=None),
        "model.stride": Setting(
            0,
            "That of the encoder, a convolution four strides wide. With 0 it sees one step.",
            NOT_NEGATIVE,
        ),
        "model.most_tokens": Setting(
            128,
            "A stride above 0 grows until no training series has more tokens than this.",
            POSITIVE,
        ),
        "model.filters": Setting(
            0,
            "Fixed recurrent filters, whose classifier votes with the layers. 0 for none.",
            (f"0 or a multiple of {BANDS}", lambda x: x >= 0 and x % BANDS == 0),
        ),
        "model.own_scale": Setting(
            False, "The layers also get each series standardised by itself."
        ),
        "model.crop": Setting(
            0.0,
            "Training cuts up to this share off each end of a series, and stretches the rest.",
            ("at least 0 and less than 0.5", lambda x: 0 <= x < 0.5),
        ),
        "optimizer.label_smoothing": Setting(
            0.1,
            "In the training loss only, which therefore stays above the validation loss.",
            FRACTION,
        ),
        "data.train": Setting(
            "", "A file of series.", ("the path of a file of series", bool), is_file=True
        ),
        "data.test": Setting("", "Another file of series, to score at the end.", is_file=True),
        "data.test_fraction": Setting(
            0.2,
            "With no test file, this share of each class is scored, the same for every seed.",
            FRACTION,
        ),
        "data.validation_fraction": Setting(
            0.1, "The share of each class that is held out of the rest.", FRACTION
        ),
        "data.differences": Setting(False, "Appends each channel's first differences."),
        "data.vocabulary": Setting(
            0,
            "Unless it is 0, the values are token ids below this, and go through an embedding.",
            NOT_NEGATIVE,
        ),
        **_OF_FILES,
    },
    {
        "eval_every": 100,
        "model.r_min": 0.5,
        "model.r_max": 0.99,
        "model.max_phase": math.pi / 2,
        "model.dropout": 0.2,
        "optimizer.weight_decay": 0.05,
    },
)
