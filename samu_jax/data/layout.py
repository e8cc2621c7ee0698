"""What a reader needs to be told of a table or an array, which don't describe themselves."""

import dataclasses
import re
from collections.abc import Sequence
from typing import ClassVar


@dataclasses.dataclass(frozen=True)
class Layout:
    """The settings of `config.data` under these names; docs/data.md explains them."""

    is_timeline: ClassVar[bool] = False  # Whether the rows are the steps of one unlabelled series

    series_column: str = ""
    time_column: str = ""
    label_column: str = ""
    group_column: str = ""
    channel_columns: str = ""
    ignore_columns: str = ""
    target: str = "auto"
    labels_per: str = "auto"
    unlabelled: str = "auto"
    label_case: str = "auto"
    decimal: str = "auto"
    time_format: str = "auto"
    time_axis: int = 0


@dataclasses.dataclass(frozen=True)
class Expectation:
    """What the training data, and the user, say about a later file."""

    length: int | None  # The values in every training series, if they all have as many
    labelled: bool | None  # The user's word on a table with no header
    step_names: list[str] | None = None
    decimal: str = "."
    presumed_labelled: bool = False  # Where neither that word nor the table's width settles it
    shortest: int = 0
    channels: int = 1
    channel_names: list[str] | None = None
    labels: list[str] | None = None
    time_format: str | None = None
    ignored: Sequence[str] = ()

    @property
    def value_names(self) -> set[str]:
        return set(map(str.casefold, self.step_names or self.channel_names or ()))


def is_time_format(text: str) -> bool:
    """One of our words, or in the directives of `strptime`."""
    directives = re.findall("%(.?)", text)
    is_valid = set(directives) <= set("aAbBdfGHIjmMpSuVyYzZ") and len(set(directives)) == len(
        directives
    )
    return text in ("auto", "number", "duration", "ISO8601") or (bool(directives) and is_valid)
