"""The errors that the command line reports in one line."""

import re

_CONTROLS = re.compile("[\\x00-\\x1f\\x7f-\\x9f\\u202a-\\u202e\\u2066-\\u2069]")


def plain(text: object, but: str = "") -> str:
    """Spells out the control characters, but for some, so that a terminal doesn't obey them."""
    return _CONTROLS.sub(
        lambda match: match[0] if match[0] in but else ascii(match[0])[1:-1], str(text)
    )


class UserError(ValueError):
    """A fault in a config, a data file or a run folder. Its message names the cause."""

    def __init__(self, message: str) -> None:
        super().__init__(plain(message))


class NonFiniteError(ArithmeticError):
    """Training diverged. The checkpoints from before that are kept."""
