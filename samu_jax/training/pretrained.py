"""The settings that a RecurrentGemma checkpoint fixes, in every run that descends from it."""

import functools
import operator
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from samu_jax import hub
from samu_jax.data import tokenizer
from samu_jax.errors import UserError
from samu_jax.models import Hawk, recurrentgemma
from samu_jax.training.config import changed
from samu_jax.training.config_files import load_config
from samu_jax.training.run_folder import RunFolder
from samu_jax.training.tasks.text import Text

_RATE, _TOKENIZER = "optimizer.learning_rate", "data.tokenizer"
_GENTLE_RATE = 2e-5  # The usual one is for a small, new model, and would wreck a checkpoint.
_FROM_MODEL: dict[str, Callable[[Hawk], Any]] = {
    **{
        f"model.{name}": operator.attrgetter(name)
        for name in ("width", "layers", "expansion", "window", "heads", "tied", "logit_cap")
    },
    "model.blocks": lambda model: ",".join(model.blocks),
    "model.cell": lambda model: model.spec.cell,
    "model.state_size": lambda model: model.spec.state_size,
    "model.num_blocks": lambda model: model.heads,
    "data.vocabulary": lambda model: model.vocabulary,
}


def settings_of_checkpoint(name: str) -> dict[str, Any]:
    """Those that describe its model, and its tokenizer if it has one."""
    model = recurrentgemma.architecture(name)
    found = {key: read(model) for key, read in _FROM_MODEL.items()}
    has_tokenizer = (hub.folder_of(name, tokenizer.FILE) / tokenizer.FILE).exists()
    return found | {_TOKENIZER: name} if has_tokenizer else found


def with_pretrained_settings(config: ConfigDict, own: RunFolder | None) -> ConfigDict:
    """Fills in those that the user has left alone. A run that has begun needs only its folder."""
    if config.task != Text.name or not (source := config.init_from):
        return config
    has_begun = own is not None and own.has_begun
    if not has_begun and recurrentgemma.is_checkpoint(source):
        theirs = settings_of_checkpoint(source) | {_RATE: _GENTLE_RATE}
        name = _TOKENIZER in theirs and config[_TOKENIZER]
        if name and tokenizer.Pieces(name).content != tokenizer.Pieces(source).content:
            raise UserError(f"config.{_TOKENIZER} is not that of {source}; leave it out")
    else:
        folder = own if own and has_begun else RunFolder(source)
        if not folder.checkpoint_behind():
            return config
        source, stored = folder.path, folder.config()
        stored = stored if has_begun else folder.with_copies(stored, Text.kept_files)
        theirs = {key: stored[key] for key in (*_FROM_MODEL, _TOKENIZER, _RATE)}
    for key in _FROM_MODEL:
        if config[key] != theirs[key] and not _is_default(config, key):
            raise UserError(
                f"config.{key} is {config[key]!r}, but {source} has {theirs[key]!r}; leave it out"
            )
    return changed(config, {key: x for key, x in theirs.items() if _is_default(config, key)})


def refuse_replaced(config: ConfigDict, named: Iterable[str], workdir: str | Path | None) -> None:
    """A setting that the user named must not be taken for one that was left at its default."""
    if config.task != Text.name or not config.init_from:
        return
    for key in named:
        if key in (*_FROM_MODEL, _RATE) and _is_default(config, key):
            filled = with_pretrained_settings(config, RunFolder(workdir) if workdir else None)
            if filled[key] != config[key]:
                raise UserError(
                    f"config.{key} is {config[key]!r}, the default, which {config.init_from} "
                    f"replaces with {filled[key]!r}; leave it out, or give another value"
                )


def _is_default(config: ConfigDict, key: str) -> bool:
    return config[key] in (_shipped()[key], Text.settings[key].default)


@functools.cache
def _shipped() -> ConfigDict:
    return load_config("text")
