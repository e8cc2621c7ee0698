"""The tasks, by the name in `config.task`."""

from ml_collections import ConfigDict

from samu_jax.errors import UserError
from samu_jax.training.config import check_config
from samu_jax.training.learner import Task
from samu_jax.training.tasks import memory, ppo, series, stream, text

TASKS: dict[str, Task] = {
    "series": series.TASK,
    "stream": stream.TASK,
    "text": text.TASK,
    "memory": memory.TASK,
    "ppo": ppo.TASK,
}


def checked_task(config: ConfigDict) -> Task:
    """Returns the config's task, or raises a UserError that names a setting at fault."""
    if (name := config.get("task")) not in TASKS:
        raise UserError(f"config.task is {name!r}, but must be one of {', '.join(TASKS)}")
    task = TASKS[name]
    check_config(config, task.defaults(), task.rules)
    return task
