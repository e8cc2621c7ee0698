"""The command `samu-compare`, which is also `compare.py`."""

from absl import flags

from samu_jax.comparison import presentation
from samu_jax.comparison.stages import DEFAULT_CELLS, compare
from samu_jax.errors import UserError
from samu_jax.training.command_line import exit_with, parse_with_config
from samu_jax.training.process import keep_compiled_programs


def main() -> None:
    """Trains several cells on several seeds, and prints a table. The same command again resumes."""
    exit_with(_run)


def _run(argv: list[str]) -> None:
    values = flags.FlagValues()
    flags.DEFINE_string("workdir", None, "The comparison's folder.", flag_values=values)
    flags.DEFINE_list(
        "cells",
        ",".join(DEFAULT_CELLS),
        "The baseline first. Add settings as in samu:groups=4.",
        flag_values=values,
    )
    flags.DEFINE_integer("seeds", 3, "How many runs score each cell.", flag_values=values)
    flags.DEFINE_multi_string(
        "tune", [], "As in optimizer.learning_rate=0.01,0.03. Repeatable.", flag_values=values
    )
    flags.DEFINE_integer("jobs", 1, "How many runs train at once, on a CPU.", flag_values=values)
    config = parse_with_config(argv, values, main.__doc__)
    if not values.workdir:
        raise UserError("name the comparison's folder with --workdir")
    for setting, flag in ("config.seeds", "seeds"), ("config.model.cell", "cells"):
        if setting in values and values[setting].present:
            raise UserError(f"a comparison takes --{flag}, not --{setting}")
    tune: dict[str, list[str]] = {}
    for entry in values.tune:
        key, equals, listed = entry.removeprefix("config.").partition("=")
        if not equals:
            raise UserError(f"--tune={entry} must look like model.width=32,64")
        tune.setdefault(key, []).extend(listed.split(","))

    keep_compiled_programs(values.workdir)  # A cell's seeds then compile once, too.
    summaries = compare(config, values.workdir, values.cells, values.seeds, tune, values.jobs)
    print(presentation.table(summaries), end="")
