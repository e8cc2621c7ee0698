"""A run folder, open for use."""

import functools
import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from samu_jax import outside
from samu_jax.errors import UserError
from samu_jax.training.checkpoints import read_latest
from samu_jax.training.run_folder import RunFolder
from samu_jax.training.tasks import checked_task

_NAMES_OF_CODE = "task", "model.cell", "model.encoder", "env.name"


class Run:
    """A trained model, in the user's own units and labels. It needs none of the data files.

    Attributes:
        config: The run's settings.
        model: Its Flax module.
        params: The module's parameters. In PPO, they lead with an axis of seeds.
        step: The updates that they have had.
    """

    def __init__(self, workdir: str | Path, implementation: str | None = None) -> None:
        self.folder = RunFolder(workdir)
        record, self.config = self.folder.record(), self.folder.config()
        for key in _NAMES_OF_CODE:
            outside.refuse_code_from(self.folder.path, str(self.config.get(key, "")))
        self.config.model.implementation = implementation or self.config.model.implementation
        self.task = checked_task(self.config)(self.config, record)
        self.step, self.state = read_latest(self.folder.checkpoints, self.task.shapes())
        self.model, self.params = self.task.model, self.state["params"]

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
    ) -> str | list[str]:
        """Returns the continuation of a prompt, or a list with that of each of several.

        Args:
            prompts: Text.
            length: The tokens to add.
            temperature: 0 takes the likeliest token.
            top_k: Samples among this many of the likeliest tokens, unless it is 0.
            top_p: Samples among the fewest likeliest tokens that have this much probability.
            seed: Draws other samples.
        """
        pieces = functools.partial(self._method("generate"), self.params)
        texts = [
            "".join(pieces(prompt, length, temperature, top_k, top_p, seed, index))
            for index, prompt in enumerate([prompts] if isinstance(prompts, str) else prompts)
        ]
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
        workdir: The run's folder, from this release or any earlier one.
        implementation: The scan to use in place of the run's, as on a machine with no GPU.
    """
    return Run(workdir, implementation)
