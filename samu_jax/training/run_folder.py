"""A run's folder: its config, its record and its result. docs/run-folder.md has the format."""

import contextlib
import datetime
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock
from ml_collections import ConfigDict

from samu_jax.errors import UserError
from samu_jax.paths import read_json, user_path
from samu_jax.training import migrations
from samu_jax.training.checkpoints import Checkpoints
from samu_jax.training.config import changed, settings_of

FORMAT_VERSION = 3
_LAYOUT = "shard", "accumulate"  # These fit a run to a machine, so they may change as it resumes.


def write_atomically(path: Path, content: bytes) -> None:
    """Leaves the old file or the new one, whenever the process dies."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def write_json(path: Path, value: Any) -> None:
    text = json.dumps(value, indent=2, ensure_ascii=False) + "\n"
    # A path's bytes that aren't UTF-8 become JSON's own escapes.
    write_atomically(path, text.encode(errors="backslashreplace"))


def new_workdir(parent: Path = Path("runs")) -> Path:
    """Makes a folder that no other run has, named for the time."""
    stamp = datetime.datetime.now().strftime("%Y%m%d-%H%M%S")
    for attempt in itertools.count():
        path = parent / (f"{stamp}-{attempt}" if attempt else stamp)
        if not path.exists():
            with contextlib.suppress(FileExistsError):
                path.mkdir(parents=True)
                break
    return path


def local_workdir(name: str | Path) -> Path:
    """Refuses a URL, which would otherwise become a local folder such as `gs:`."""
    if re.match(r"\w+://", str(name)):
        raise UserError(f"--workdir={name} is a URL, but must be a folder on a mounted disk")
    return user_path(name)


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = local_workdir(path)
        self.checkpoints = self.path / "checkpoints"
        self.metrics = self.path / "metrics.jsonl"
        self.curves = self.path / "curves.png"
        self._config = self.path / "config.json"
        self._record = self.path / "run.json"
        self._result = self.path / "result.json"

    @property
    def holds_run(self) -> bool:
        return self._record.exists() and self._config.exists()

    @property
    def has_begun(self) -> bool:
        return self.holds_run and bool(Checkpoints(self.checkpoints).steps())

    def config(self) -> ConfigDict:
        stored = read_json(self._config)
        if (version := self.record()["format_version"]) < 2:
            stored = migrations.from_format_1(stored)
        if version < 3:
            stored = migrations.from_format_2(stored)
        return ConfigDict(stored)

    def record(self) -> dict[str, Any]:
        """What stays fixed from the run's start: the schedule's horizon and the task's metadata."""
        if not self._record.exists():
            cause = f"has no {self._record.name}" if self.path.exists() else "doesn't exist"
            raise UserError(f"{self.path} is not a run folder: it {cause}")
        record = read_json(self._record)
        if record.get("format_version") not in range(1, FORMAT_VERSION + 1):
            raise UserError(
                f"{self._record} has format version {record.get('format_version')}, but this "
                f"release of samu-jax reads up to version {FORMAT_VERSION}"
            )
        return migrations.record_from_format_2(record) if record["format_version"] < 3 else record

    def checkpoint_behind(self) -> str | None:
        """The RecurrentGemma checkpoint that it, or the first of its ancestors, started from."""
        origin = self.record().get("origin", {})
        is_from_a_run = "started_afresh" in origin
        return origin.get("pretrained" if is_from_a_run else "started_from")

    def with_its_own_defaults(self, config: ConfigDict) -> ConfigDict:
        """A run that began before a default changed keeps the earlier one, and so resumes."""
        if not self.holds_run or self.record().get("began_in_format", FORMAT_VERSION) > 2:
            return config
        stored, given = settings_of(self.config()), settings_of(config)
        new = migrations.NEW_DEFAULTS | migrations.NEW_DEFAULTS_BY_TASK.get(config.task, {})
        kept = {key for key, values in new.items() if given.get(key) in values}
        if "total_steps" in given and given["total_steps"] not in migrations.SHIPPED_TOTAL_STEPS:
            kept.discard("steps")  # The user asks for another length.
        return changed(config, {key: stored[key] for key in kept if key in stored})

    def with_copies(self, config: ConfigDict, files: Iterable[tuple[str, str]]) -> ConfigDict:
        """Points each of these settings at the folder's own copy of its file."""
        return changed(
            config, {key: str(self.path.resolve() / x) for key, x in files if config[key]}
        )

    def horizon_for(self, config: ConfigDict) -> int:
        """Returns the length of the schedule, or refuses if `config` may not run here."""
        if self.holds_run:
            record = self.record()
            self._check_continues(config, record)
            return record["horizon"]
        # The record is written first, so a record alone is a run that was killed as it began.
        if self._record.exists():
            self.record()
        for path in (self._config, self.metrics, self.curves, self._result, self.checkpoints):
            if path.exists():
                raise UserError(f"{self.path} is not a run folder, and already has {path.name}")
        return config.steps

    @contextlib.contextmanager
    def claim(
        self, config: ConfigDict, horizon: int, metadata: dict[str, Any], files: dict[str, bytes]
    ) -> Iterator[None]:
        """Starts or resumes the run, and keeps other processes out meanwhile."""
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise UserError(f"another process is training in {self.path}") from None
        except OSError as error:
            raise UserError(f"{self.path} cannot be a run folder: {error.strerror}") from error
        try:
            if self.horizon_for(config) != horizon:
                raise UserError(f"another process has just trained in {self.path}")
            if self.holds_run:
                self._check_same_data(metadata["fingerprints"])
                self._set_result_aside(config.steps)
                # The config comes first, since migrating it again does no harm.
                write_json(self._config, config.to_dict())
                write_json(self._record, self.record() | {"format_version": FORMAT_VERSION})
            else:
                for name, content in files.items():
                    if (path := self.path / name).exists() and path.read_bytes() != content:
                        raise UserError(f"{self.path} is not a run folder, and already has {name}")
                record = {"format_version": FORMAT_VERSION, "horizon": horizon, **metadata}
                write_json(self._record, record)
                for name, content in files.items():
                    write_atomically(self.path / name, content)
                write_json(self._config, config.to_dict())
            yield
        finally:
            lock.release()

    def result(self) -> dict[str, Any] | None:
        """None until the run has finished."""
        return read_json(self._result) if self._result.exists() else None

    def rows(self) -> list[dict[str, Any]]:
        """Each update's metrics, less any lines that a kill or a full disk has torn."""
        rows = []
        for line in self.metrics.read_bytes().splitlines() if self.metrics.exists() else ():
            with contextlib.suppress(ValueError):
                rows.append(json.loads(line.decode()))
        return [row for row in rows if isinstance(row, dict) and "step" in row]

    def write_result(self, result: dict[str, Any]) -> None:
        write_json(self._result, result)

    def _set_result_aside(self, steps: int) -> None:
        """A result of fewer steps is kept, but no longer as the run's own."""
        if (result := self.result()) is not None and (step := result["step"]) != steps:
            self._result.replace(self.path / f"result-{step}.json")

    def _check_continues(self, config: ConfigDict, record: dict[str, Any]) -> None:
        stored, given = settings_of(self.config()), settings_of(config)
        saved = Checkpoints(self.checkpoints).steps()
        stored["steps"] = max([record["horizon"], *saved])
        # A file may move; its contents are compared. A parent is no longer needed.
        may_differ = {
            *record["fingerprints"],
            *_LAYOUT,
            "total_steps",
            *["init_from"] * bool(saved and stored["init_from"]),
        }
        if given["steps"] > stored["steps"]:
            may_differ.add("steps")
        self._refuse(
            f"{key} is {stored.get(key)!r} there and {given.get(key)!r} here"
            for key in sorted((stored | given).keys() - may_differ)
            if stored.get(key) != given.get(key)
        )

    def _check_same_data(self, fingerprints: dict[str, str | None]) -> None:
        self._refuse(
            f"{key} held other data there"
            for key, stored in self.record()["fingerprints"].items()
            if stored != fingerprints[key]
        )

    def _refuse(self, differences: Iterable[str]) -> None:
        if listed := "; ".join(differences):
            raise UserError(
                f"{self.path} holds a run with another config ({listed}). "
                "Only steps may grow: use another --workdir"
            )
