"""The files of the task `series`: reading them, splitting them, and saying what was read."""

import collections
import dataclasses
import hashlib
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from samu_jax import data
from samu_jax.data.sources import kind_of
from samu_jax.errors import UserError
from samu_jax.training.task import Record

# The kinds of file to which a setting applies, if not to tables alone
_KINDS = {
    "target": {"table", "npz", "ts"},
    "label_case": {"table", "npz"},
    "labels_per": {"table", "npz"},
    "unlabelled": {"table", "npz"},
    "group_column": {"table", "npz"},
    "time_axis": {"npz"},
}


class Splits:
    """A run's series. Given its `stored` record, they are read and split as when it began."""

    def __init__(self, config: ConfigDict, stored: Record | None, parent: Record | None) -> None:
        self._config, files = config, config.data
        self._together = stored["keeps_equal_series_together"] if stored else True
        known = data.Encoding(**stored["encoding"]) if stored else None
        self.whole = read(config, files.train, known, is_training=True)
        for series in self.whole.series if files.group_column else ():
            if not series.group:
                raise UserError(f"{self.whole.place_of(series)}: the series has no group")
        if self.whole.labels and len(self.whole.labels) < 2 and not stored:
            raise UserError(f"{files.train} has the class {self.whole.labels[0]!r} alone")
        # The same test series for every seed, so that tuning on one never sees another's.
        share = 0 if files.test else files.test_fraction
        rest, self.test = data.hold_out(self.whole, share, 0, self._together)
        if share and not self.test and not stored:
            raise UserError(
                f"{self.whole.source} has too few different series of each class, or too few "
                "groups, to hold some out; name a config.data.test, or change data.test_fraction"
            )
        self.train, self.validation = data.hold_out(
            rest, files.validation_fraction, config.seed, self._together
        )
        if not self.train.has_targets:
            raise UserError(f"{self.whole.source}: no labels are left to train on")
        self.encoding = known or data.Encoding.fit(self.train, files.differences, files.vocabulary)
        if parent and "encoding" in parent and not known:
            self.encoding = self.encoding.inheriting(data.Encoding(**parent["encoding"]))
        self.digests = trained_on(stored or parent)
        self.digests |= {series.digest() for series in self.train.series}
        self.digests |= {_digest(series.group) for series in self.train.series if series.group}
        if files.test:
            self.test = read(config, files.test, self.encoding, presumed_labelled=True)
            if not self.test.has_targets:
                raise UserError(f"{files.test} has no labels; samu-eval --predictions can label it")
            theirs, ours = ({x.digest() for x in file.series} for file in (self.test, self.whole))
            if theirs == ours and not stored:
                raise UserError(
                    f"config.data.test has the same series as {files.train}; leave it empty, and "
                    "a share of that file is held out"
                )

    def metadata(self) -> dict[str, Any]:
        digests = " ".join(sorted(self.digests))
        return {"keeps_equal_series_together": self._together, "trained_on": digests}

    def fingerprints(self) -> dict[str, str | None]:
        test = self.test.fingerprint() if self.test and self._config.data.test else None
        return {"data.train": self.whole.fingerprint(), "data.test": test}

    def summary(self) -> dict[str, Any]:
        sizes = (
            len(part.series) if part else 0 for part in (self.train, self.validation, self.test)
        )
        found = describe(self.whole)
        found["splits"] = "{:,} to train on, {:,} to validate and {:,} to test".format(*sizes)
        if self.test:
            found |= caveats(self.test, self.digests)
        return found

    def unused_settings(self) -> dict[str, str]:
        files = self._config.data
        kinds = {kind_of(source) for source in (files.train, files.test) if source}
        unused = {
            field.name: "it doesn't apply to this kind of file"
            for field in dataclasses.fields(data.Layout)
            if not kinds & _KINDS.get(field.name, {"table"})
        }
        if not files.time_column:
            unused["time_format"] = "there is no data.time_column"
        if self.encoding.labels is None:
            unused["label_case"] = "the targets are numbers"
        if files.vocabulary and files.differences:
            unused["differences"] = "token ids have none"
        if files.test and files.test_fraction:
            unused["test_fraction"] = "there is a test file"
        if files.validation_fraction and not self.validation:
            unused["validation_fraction"] = "there are too few series to hold out that share"
        return {f"data.{key}": reason for key, reason in unused.items()}


def read(
    config: ConfigDict,
    source: str,
    known: data.Encoding | None,
    labelled: bool | None = None,
    presumed_labelled: bool = False,
    is_training: bool = False,
) -> data.SeriesSet:
    """Reads a file as the training file was read, if that is `known`."""
    layout = data.Layout(**{f.name: config.data[f.name] for f in dataclasses.fields(data.Layout)})
    if known is None:
        return data.read_series(source, layout)
    if labelled is not None and kind_of(source) != "table":
        raise UserError(f"--labelled and --nolabelled are for a table with no header, not {source}")
    # The training data's labels settle which spellings are one class.
    case = layout.label_case if is_training else "keep"
    target = "number" if known.labels is None else "class"
    labels_per = "step" if known.per_step else "series"
    layout = dataclasses.replace(layout, target=target, label_case=case, labels_per=labels_per)
    return data.read_series(
        source, layout, known.expectation(labelled, presumed_labelled or is_training)
    )


def trained_on(record: Record | None) -> set[str]:
    """The digests of the series and groups that a run, or any that it started from, has seen."""
    return set((record or {}).get("trained_on", "").split())


def describe(file: data.SeriesSet) -> dict[str, Any]:
    lengths = [len(series.values) for series in file.series]
    targets = file.targets
    found: dict[str, Any] = {
        "read": f"{len(file.series):,} series from {Path(file.source).name}",
        "channels": file.channel_names or file.channels,
        "lengths": span(min(lengths), max(lengths)),
    }
    if file.has_times and file.time_format != "number":
        found["time_format"] = file.time_format
    if file.ignored:
        found["ignored_columns"] = file.ignored
    if groups := {series.group for series in file.series} - {None}:
        found["groups"] = len(groups)
    if file.labels:
        counts = collections.Counter(targets)
        found["classes"] = [f"{label} ({counts[label]})" for label in file.labels]
    elif len(targets):
        kind = ", ".join(file.target_names or ["numbers"])
        found["targets"] = f"{kind} from {targets.min():.6g} to {targets.max():.6g}"
    if file.per_step:
        found["labelled_steps"] = (
            f"{len(targets) // len(file.target_names or [0]):,} of {sum(lengths):,}"
        )
    return found


def caveats(scored: data.SeriesSet, digests: set[str]) -> dict[str, Any]:
    """What a reader of the scores must know."""
    labelled = [series for series in scored.series if series.target is not None]
    groups = sorted({series.group for series in labelled if series.group})
    counts = {
        "scored_series": len(labelled) * (len(labelled) < len(scored.series)),
        "unlabelled_series": len(scored.series) - len(labelled),
        "test_series_in_training": sum(series.digest() in digests for series in labelled),
        "test_groups_in_training": [group for group in groups if _digest(group) in digests],
    }
    return {key: count for key, count in counts.items() if count}


def _digest(group: str) -> str:
    return hashlib.blake2b(group.casefold().encode(), digest_size=8).hexdigest()


def span(least: int, most: int) -> str:
    return f"{least:,}" if least == most else f"{least:,} to {most:,}"
