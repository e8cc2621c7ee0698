"""What a reader needs to be told of a table or an array, which don't describe themselves."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Layout:
    """The settings of `config.data` under these names; docs/data.md explains them."""

    series_column: str = ""
    time_column: str = ""
    label_column: str = ""
    ignore_columns: str = ""
    target: str = "auto"
    label_case: str = "auto"
    decimal: str = "auto"
    time_axis: int = 0


@dataclasses.dataclass(frozen=True)
class Expectation:
    """What the training data says about a later file."""

    length: int | None  # That of every training series, if they all have the same
    labelled: bool | None  # Whether every series must have a label, if that is known
    step_names: list[str] | None = None
    decimal: str = "."
