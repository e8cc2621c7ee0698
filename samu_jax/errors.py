"""The error that the command line reports in one line."""


class UserError(ValueError):
    """A fault in a config, a data file or a run folder. Its message names the cause."""
