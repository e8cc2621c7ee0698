"""The tasks, by the name in `config.task`."""

import inspect

from ml_collections import ConfigDict

from samu_jax import outside
from samu_jax.errors import UserError
from samu_jax.training.config import check_config
from samu_jax.training.task import Task
from samu_jax.training.tasks.forecast import Forecast
from samu_jax.training.tasks.memory import Memory
from samu_jax.training.tasks.ppo import PPO
from samu_jax.training.tasks.series import Series
from samu_jax.training.tasks.stream import Stream
from samu_jax.training.tasks.text import Text

TASKS: dict[str, type[Task]] = {
    task.name: task for task in (Series, Forecast, Stream, Text, Memory, PPO)
}


def find_task(name: str) -> type[Task]:
    """One of ours, or the user's `module:Class`."""
    if name in TASKS:
        return TASKS[name]
    if not outside.is_outside(name):
        raise UserError(
            f"config.task is {name!r}, but must be one of {', '.join(TASKS)}, or like module:Class"
        )
    task = outside.find_class(name, Task, "samu_jax.training.Supervised")
    if inspect.isabstract(task):
        raise UserError(
            f"the task {name} must define {', '.join(sorted(task.__abstractmethods__))}"
        )
    return task


def checked_task(config: ConfigDict) -> type[Task]:
    """Returns the config's task, or raises a UserError that names a setting at fault."""
    task = find_task(config.get("task"))
    check_config(config, task.settings)
    return task
