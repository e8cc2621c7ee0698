"""Forecasting the channels of one table of dated rows."""

import functools
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from samu_jax import data
from samu_jax.data import arrays, windows
from samu_jax.data.encoding import mean_and_scale
from samu_jax.data.predictions import write_predictions
from samu_jax.errors import UserError
from samu_jax.models import Forecaster
from samu_jax.paths import user_path
from samu_jax.training.findings import Findings, Forecasts
from samu_jax.training.progress import show_data
from samu_jax.training.supervised import Supervised, named_for
from samu_jax.training.task import Metrics, Record, State
from samu_jax.training.tasks.forecast_settings import OF_FILES, SETTINGS

if TYPE_CHECKING:
    from samu_jax.data.timeline import Timeline

_SCORED_AT_ONCE, _PLOTTED = 1024, 4
_SURE_GAIN = 0.1  # Of the linear map's validation error


class Forecast(Supervised):
    """Each channel is forecast from its own past, by the same model."""

    name, score, heads = "forecast", "mse", ("head", "linear")
    settings, fixed = SETTINGS, ("linear",)

    @functools.cached_property
    def model(self) -> Forecaster:
        model, stride = (
            self.config.model,
            math.ceil(self._known["context"] / self.config.model.most_tokens),
        )
        return Forecaster(
            self.spec, self.config.data.horizon, model.width, model.layers, model.dropout, stride
        )

    @property
    def splits(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset(name for name, part in self._windows.items() if len(part)) - {"train"}

    @property
    def scan_shape(self) -> tuple[int, int]:
        return self.config.batch_size, self.model.tokens(self._known["context"])

    def initial_params(self, key: Array) -> Any:
        model = self.model.clone(spec=self.spec.for_init())
        return model.init(key, jnp.zeros((1, self._known["context"])))["params"]

    def fitted(self, params: Any) -> dict[str, Any]:
        return {"linear": windows.linear_map(self._windows["train"], self._windows["validation"])}

    def batch(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        train = self._windows["train"]
        return train.take(
            data.batch_indices(len(train), self.config.batch_size, self.config.seed, step)
        )

    def loss(self, params: Any, batch: Any, key: Array) -> Array:
        contexts, targets = batch
        outputs: Any = self.model.apply(
            {"params": params}, contexts, train=True, rngs={"dropout": key}
        )
        return optax.huber_loss(outputs[0], jnp.nan_to_num(targets)).mean(where=~jnp.isnan(targets))

    def weight(self, batch: Any) -> Array:
        return (~jnp.isnan(batch[1])).sum()

    def scores(self, params: Any, split: str) -> Metrics:
        scores = self._scores(params, self._windows[split])
        return scores if split == "test" else {name: scores[name] for name in ("mse", "mae")}

    def kept(self, params: Any) -> Any:
        """Scales the layers' part down if it gains little, which seldom lasts into later rows."""
        scores = self._scores(params, self._windows["validation"])
        gain = 1 - scores["mse"] / max(scores["linear"]["test_mse"], 1e-30)
        trust = np.float32(np.clip(gain / _SURE_GAIN, 0, 1))
        return params | {"head": jax.tree.map(lambda x: trust * x, params["head"])}

    def predict(self, params: Any, x: Any) -> Any:
        """From [series, time] or [series, time, channels], the next horizon in the same units."""
        x = [self._on_the_grid(each) for each in x] if isinstance(x, list) else self._on_the_grid(x)
        x = arrays.by_name(x, None, self.channels)
        x, known = x if isinstance(x, jax.core.Tracer) else np.asarray(x, float), self._known
        past = x[..., None] if x.ndim == 2 else x
        if (
            past.ndim != 3
            or past.shape[2] != len(known["mean"])
            or past.shape[1] < known["context"]
        ):
            raise UserError(
                f"x has shape {x.shape}, but must be [series, {known['context']} steps or more, "
                f"channels], for the channels {', '.join(known['channels'])}"
            )
        mean, scale = (np.array(known[key], ndmin=3) for key in ("mean", "scale"))
        contexts = windows.filled(((past - mean) / scale).swapaxes(0, 1))[-known["context"] :]
        ahead = self.compiled_outputs(
            params, contexts.reshape(known["context"], -1).T.astype(np.float32)
        )[0]
        ahead = ahead if isinstance(x, jax.core.Tracer) else np.asarray(ahead)
        ahead = ahead.reshape(past.shape[0], past.shape[2], -1).swapaxes(1, 2) * scale + mean
        return ahead[..., 0] if x.ndim == 2 else ahead

    @property
    def channels(self) -> list[str]:
        return self._known["channels"]

    def metadata(self) -> dict[str, Any]:
        return {"timeline": self._known}

    def fingerprints(self) -> dict[str, str | None]:
        return {"data.train": self._timeline.file.fingerprint()}

    def summary(self) -> dict[str, Any]:
        known, counts = self._known, (len(part) for part in self._windows.values())
        return self._described(self._timeline) | {
            "splits": "{:,} windows to train on, {:,} to validate and {:,} to test".format(*counts),
            "windows": f"{known['context']} steps of a channel, and the next {self.model.horizon}",
            "season": known["season"],
            "stride": self.model.stride,
            "tokens": self.scan_shape[1],
        }

    def keeps_head(self) -> bool:
        return False  # The linear map is fitted again, and so leaves something else.

    def evaluate(
        self,
        state: State,
        report: bool = False,
        source: str | Path | None = None,
        predictions: str | Path | None = None,
    ) -> Metrics:
        """Of another file, it scores the windows that come after the run's training rows."""
        params, timeline = state["params"], self._read(str(source)) if source else self._timeline
        if source:
            times: Any = timeline.file.series[0].times
            seen = np.searchsorted(times, self._known["trained_until"], "right")
            steps = range(
                np.append(timeline.places, len(timeline.values))[seen], len(timeline.values)
            )
            scored = self._windows_of(timeline, steps, self._known)
        else:
            self.check_unchanged("data.train", timeline.file.fingerprint())
            scored = self._windows["test"]
        if not len(scored) and (report or not predictions):
            raise UserError(
                f"{timeline.file.source} has no window to score after the run's training rows"
            )
        show_data(summary := self._described(timeline) | {"scored_windows": len(scored)})
        result = named_for("test", self._scores(params, scored) if len(scored) else {}) | {
            "data": summary
        }
        if predictions:
            ahead = self.predict(params, timeline.values[None])[0]
            columns = {self._known["time_column"]: timeline.next_times(len(ahead))}
            columns |= zip(self._known["channels"], ahead.T.tolist(), strict=True)
            write_predictions(user_path(predictions), columns)
            result["predictions"] = str(predictions)
        return result | {"findings": self._findings(params, scored)} if report else result

    @functools.cached_property
    def _timeline(self) -> "Timeline":
        return self._read(self.config.data.train)

    @functools.cached_property
    def _known(self) -> Record:
        """What the training rows settle."""
        if self.stored:
            return self.stored["timeline"]
        timeline, files = self._timeline, self.config.data
        train, file = windows.split_steps(timeline, files.split)["train"], timeline.file
        mean, scale = mean_and_scale(timeline.values[: train.stop])
        parent = (self.parent or {}).get("timeline", {})
        context = (
            files.context
            or parent.get("context")
            or max(1, min(max(math.ceil(3.5 * files.horizon), 64), len(train) // 3))
        )
        known = dict(channels=file.channel_names, mean=mean, scale=scale, context=context)
        if parent.get("channels") == known["channels"]:
            known |= {key: parent[key] for key in ("mean", "scale")}
        if not len(fitted := self._windows_of(timeline, train, known)):
            raise UserError(
                f"{file.source} has {len(train):,} steps to train on, too few for a context of "
                f"{context} and a horizon of {files.horizon}; lower config.data.horizon"
            )
        if files.season > context:
            raise UserError(
                f"config.data.season is {files.season}, but the context has {context} steps"
            )
        season = files.season or timeline.season
        last: Any = file.series[0].times
        return known | dict(
            season=season if season and season <= context else windows.best_season(fitted),
            step=timeline.step,
            trained_until=float(last[timeline.places < train.stop][-1]),
            time_column=file.time_column,
            time_format=file.time_format,
            decimal=file.decimal,
            ignored=file.ignored,
        )

    @functools.cached_property
    def _windows(self) -> dict[str, windows.Windows]:
        parts = windows.split_steps(self._timeline, self.config.data.split)
        found = {
            name: self._windows_of(self._timeline, steps, self._known)
            for name, steps in parts.items()
        }
        for name in (name for name, steps in parts.items() if len(steps) and not len(found[name])):
            raise UserError(
                f"config.data.split leaves {len(parts[name])} steps for the {name} part, too few "
                f"for a horizon of {self.config.data.horizon}; give it more, or none"
            )
        return found

    def _on_the_grid(self, x: Any) -> Any:
        """A DataFrame's last context, with its absent rows filled as in training."""
        if not hasattr(x, "columns"):
            return x
        from samu_jax.data.timeline import regular

        known = self._known
        frame = regular(x, known["time_column"], known["time_format"], known["step"])
        return frame.ffill().tail(known["context"])

    def _windows_of(self, timeline: "Timeline", steps: range, known: Record) -> windows.Windows:
        values = (timeline.values - known["mean"]) / known["scale"]
        return windows.Windows(values, steps, known["context"], self.config.data.horizon)

    def _read(self, source: str) -> "Timeline":
        # Other tasks shouldn't wait for pandas to load.
        from samu_jax.data.timeline import TimelineLayout, read_timeline, same_step

        layout = TimelineLayout(
            **{key: self.config.data[key] for key in ("time_column", *OF_FILES)}
        )
        if not self.stored:
            return read_timeline(source, layout, None)
        known = self._known
        same = {key: known[key] for key in ("decimal", "time_format", "ignored")}
        timeline = read_timeline(
            source, layout, data.Expectation(None, None, channel_names=known["channels"], **same)
        )
        names = [", ".join(x or ()) for x in (timeline.file.channel_names, known["channels"])]
        if names[0].casefold() != names[1].casefold():
            raise UserError(f"{source} has the channels {names[0]}, but the run has {names[1]}")
        if not same_step(timeline.step, known["step"]):
            raise UserError(
                f"{source} has steps of {timeline.step}, but the run has {known['step']}"
            )
        return timeline

    def _described(self, timeline: "Timeline") -> dict[str, Any]:
        file, stamps = timeline.file, np.ravel(timeline.file.series[0].stamps)  # type: ignore[arg-type]
        found = {
            "read": f"{len(stamps):,} rows from {Path(file.source).name}",
            "times": f"{stamps[0]} to {stamps[-1]}",
            "channels": file.channel_names,
            "ignored_columns": file.ignored,
            "absent_rows": len(timeline.values) - len(stamps),
            "blank_cells": int(np.isnan(file.series[0].values).sum()),
        }
        return {key: value for key, value in found.items() if value}

    def _forecasts(self, params: Any, contexts: np.ndarray) -> dict[str, np.ndarray]:
        ours, linear = jax.device_get(self.compiled_outputs(params, contexts))
        naive = windows.seasonal_naive(contexts, self._known["season"], self.model.horizon)
        return {"model": ours, "linear": linear, "seasonal_naive": naive}

    def _scores(self, params: Any, scored: windows.Windows) -> Metrics:
        totals, count, size = np.zeros((3, 2)), np.int64(0), min(len(scored), _SCORED_AT_ONCE)
        for start in range(0, len(scored), size):
            indices = np.arange(start, start + size)  # The last wraps round, to keep one shape.
            contexts, targets = scored.take(indices % len(scored))
            is_scored = ~np.isnan(targets) & (indices < len(scored))[:, None]
            forecasts = self._forecasts(params, contexts)
            errors = np.abs([(x - targets)[is_scored] for x in forecasts.values()], dtype=float)
            totals, count = (
                totals + np.c_[(errors**2).sum(axis=1), errors.sum(axis=1)],
                count + is_scored.sum(),
            )
        ours, *others = (dict(zip(("mse", "mae"), row / count, strict=True)) for row in totals)
        return ours | {
            name: named_for("test", x) for name, x in zip(list(forecasts)[1:], others, strict=True)
        }

    def _findings(self, params: Any, scored: windows.Windows) -> Findings:
        known, picks = self._known, np.unique(np.linspace(0, len(scored) - 1, _PLOTTED).astype(int))
        contexts, targets = scored.take(picks)
        mean, scale = (
            np.array(known[key])[scored.channels[picks], None] for key in ("mean", "scale")
        )
        forecasts = {
            name: x * scale + mean for name, x in self._forecasts(params, contexts).items()
        }
        titles = [
            f"{known['channels'][scored.channels[i]]}, from step {scored.starts[i]:,}"
            for i in picks
        ]
        errors = Forecasts(titles, contexts * scale + mean, targets * scale + mean, forecasts)
        sample = scored.sample(64)[0]
        profiled_on = f"{len(sample)} test windows. A token is {self.model.stride} steps"
        return Findings(
            errors, "windows from across the test rows", self.profiles(params, sample), profiled_on
        )
