"""A run folder, open for use."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from samu_jax import outside
from samu_jax.errors import UserError
from samu_jax.models import recurrentgemma
from samu_jax.training.checkpoints import read_latest
from samu_jax.training.config import changed
from samu_jax.training.pretrained import settings_of_checkpoint
from samu_jax.training.run_folder import RunFolder
from samu_jax.training.task import State, Task
from samu_jax.training.tasks import checked_task
from samu_jax.training.tasks.text import Text

_NAMES_OF_CODE = "task", "model.cell", "model.encoder", "env.name"


class Run:
    """A trained model, in the user's own units and labels. It needs none of the data files.

    Attributes:
        config: The run's settings.
        model: Its Flax module.
        params: The module's parameters. In PPO, they lead with an axis of seeds.
        step: The updates that they have had.
    """

    def __init__(self, task: Task, step: int, state: State, folder: RunFolder | None) -> None:
        self.task, self.step, self.state, self.folder = task, step, state, folder
        self.config, self.model, self.params = task.config, task.model, state["params"]

    @property
    def labels(self) -> list | None:
        """The classes, in the order of `predict_proba`'s last axis; None if there are none."""
        return getattr(self.task, "labels", None)

    @property
    def channels(self) -> list[str] | None:
        """Their names, in the order of `x`'s last axis; None if the data gave none."""
        return getattr(self.task, "channels", None)

    def predict(self, x: Any, lengths: Any = None, **options: Any) -> Any:
        """Returns a label or the numbers for each series, or for each step if training had those.

        Args:
            x: [series, time] or [series, time, channels] with NaN for gaps, or a list of series.
            lengths: Of each series, if shorter ones are padded with anything but NaN.
            **options: `times`, [series, time], if the training data had them.
        """
        return self._called("predict", x, lengths=lengths, **options)

    def predict_proba(self, x: Any, lengths: Any = None, **options: Any) -> Any:
        """Returns each class's probability. `jax.jit` and `jax.export` take it as it is."""
        return self._called("predict_proba", x, lengths=lengths, **options)

    def generate(
        self,
        prompts: str | Sequence[str],
        length: int = 100,
        temperature: float = 0.8,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int = 0,
        stop: str | None = None,
    ) -> str | list[str]:
        """Returns the continuation of a prompt, or a list with that of each of several.

        Args:
            prompts: Text.
            length: The most tokens to add.
            temperature: 0 takes the likeliest token.
            top_k: Samples among this many of the likeliest tokens, unless it is 0.
            top_p: Samples among the fewest likeliest tokens that have this much probability.
            seed: Draws other samples.
            stop: A token that ends a continuation; by default the tokenizer's end of text.
        """
        generate = self._method("generate")
        listed = [prompts] if isinstance(prompts, str) else prompts
        sampling = length, temperature, top_k, top_p, seed, stop
        pieces = generate(self.params, listed, *sampling) if len(listed) else []
        texts = ["".join(each) for each in pieces]
        return texts[0] if isinstance(prompts, str) else texts

    def policy(self, seed: int = 0) -> Any:
        """Returns the `Policy` of one of the run's seeds, counted from 0 as in its `returns`."""
        return self._method("policy")(self.state, seed)

    def _called(self, name: str, x: Any, **options: Any) -> Any:
        given = {key: value for key, value in options.items() if value is not None}
        try:
            inspect.signature(self._method(name)).bind(self.params, x, **given)
        except TypeError as error:
            raise UserError(f"{name}() of the task {self.config.task!r} {error}") from None
        return self._method(name)(self.params, x, **given)

    def _method(self, name: str) -> Any:
        if not hasattr(self.task, name):
            raise UserError(f"a run of the task {self.config.task!r} has no {name}()")
        return getattr(self.task, name)


def load(workdir: str | Path, implementation: str | None = None) -> Run:
    """Opens a run's latest checkpoint, and changes none of its files.

    Args:
        workdir: The run's folder, from this release or any earlier one; or RecurrentGemma.
        implementation: The scan to use in place of the run's, as on a machine with no GPU.
    """
    if recurrentgemma.is_checkpoint(workdir):
        return _of_checkpoint(str(workdir), implementation)
    folder = RunFolder(workdir)
    record, config = folder.record(), folder.config()
    for key in _NAMES_OF_CODE:
        outside.refuse_code_from(folder.path, str(config.get(key, "")))
    config.model.implementation = implementation or config.model.implementation
    kind = checked_task(config)
    task = kind(folder.with_copies(config, kind.kept_files), record)
    return Run(task, *read_latest(folder.checkpoints, task.shapes()), folder)


def _of_checkpoint(name: str, implementation: str | None) -> Run:
    settings = settings_of_checkpoint(name) | {"model.implementation": implementation or "auto"}
    task = Text(changed(Text.default_config(), settings))
    return Run(task, 0, {"params": recurrentgemma.load_recurrentgemma(name)[1]}, None)
