"""The settings that a RecurrentGemma checkpoint fixes, in every run that descends from it."""

import operator
from collections.abc import Callable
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
    has_begun, may_differ = own is not None and own.has_begun, {_RATE}
    if not has_begun and recurrentgemma.is_checkpoint(source):
        theirs = settings_of_checkpoint(source) | {_RATE: _GENTLE_RATE}
    else:
        folder = own if own and has_begun else RunFolder(source)
        if "pretrained" not in folder.record().get("origin", {}):
            return config
        source, stored = folder.path, folder.config()
        stored = stored if has_begun else folder.with_copies(stored, Text.kept_files)
        theirs = {key: stored[key] for key in (*_FROM_MODEL, _TOKENIZER, _RATE)}
        may_differ.add(_TOKENIZER)  # Its contents are compared.
    shipped = load_config("text")
    given = {key for key in theirs if config[key] not in (shipped[key], Text.settings[key].default)}
    for key in sorted(given - may_differ):
        if config[key] != theirs[key]:
            raise UserError(
                f"config.{key} is {config[key]!r}, but {source} has {theirs[key]!r}; leave it out"
            )
    return changed(config, {key: x for key, x in theirs.items() if key not in given})
