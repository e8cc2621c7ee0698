"""What a run takes from its folder and its parent, before it begins or resumes."""

from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from samu_jax.paths import user_path
from samu_jax.training import devices
from samu_jax.training.fine_tuning import parent_record
from samu_jax.training.pretrained import with_pretrained_settings
from samu_jax.training.run_folder import RunFolder
from samu_jax.training.tasks import checked_task


def settled(config: ConfigDict, workdir: str | Path | None) -> ConfigDict:
    """With the values that the run's folder, its checkpoint and its task pick for it."""
    folder = RunFolder(workdir) if workdir else None
    config = folder.with_its_own_defaults(config) if folder else config
    return checked_task(config).resolved(with_pretrained_settings(config, folder))


def with_lost_files(config: ConfigDict, workdir: str | Path | None) -> ConfigDict:
    """A resume reads the folder's copy of a file that is gone, or that came from the hub."""
    if not (workdir and devices.is_leader() and (folder := RunFolder(workdir)).holds_run):
        return config
    stored = folder.config()

    def is_lost(key: str, name: str) -> bool:
        path = user_path(config[key])
        return config[key] == stored[key] and not (path.is_file() or (path / name).is_file())

    return folder.with_copies(config, (x for x in checked_task(config).kept_files if is_lost(*x)))


class Records(NamedTuple):
    horizon: int  # The schedule's length
    stored: Any  # This run's record, if it has one
    parent: Any  # That of the run that it starts from, if that is needed
    has_begun: bool  # Whether it has a checkpoint


def records_for(config: ConfigDict, workdir: str | Path | None) -> Records:
    horizon, stored, has_begun = config.steps, None, False
    if workdir:
        folder = RunFolder(workdir)
        horizon, has_begun = folder.horizon_for(config), folder.has_begun
        stored = folder.record() if folder.holds_run else None
    return Records(horizon, stored, None if has_begun else parent_record(config), has_begun)
