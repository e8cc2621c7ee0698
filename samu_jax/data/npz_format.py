"""NumPy's `.npz` files: `x`, and optionally `y` and `lengths`."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from samu_jax.data import fields
from samu_jax.data.layout import Expectation, Layout
from samu_jax.data.series import MOST_VALUES, Series, SeriesSet, check_size
from samu_jax.data.targets import with_targets
from samu_jax.errors import UserError

_KEYS = "x", "y", "lengths"
_NEAR_MISSES = {"length": "lengths", "label": "y", "labels": "y", "target": "y", "targets": "y"}


def read(source: str, path: Path, layout: Layout, expected: Expectation | None) -> SeriesSet:
    return from_arrays(source, _load(source, path, layout.group_column.lower()), layout, expected)


def from_arrays(
    source: str, arrays: dict[str, np.ndarray], layout: Layout, expected: Expectation | None
) -> SeriesSet:
    if layout.group_column and not expected and "groups" not in arrays:
        raise UserError(
            f"{source}: it has no array {layout.group_column}, for config.data.group_column"
        )
    x = _time_second(source, arrays["x"], layout.time_axis)
    for key in arrays.keys() - {"x", "y"}:
        if arrays[key].shape not in ((len(x),), (len(x), 1)):
            raise UserError(
                f"{source}: {key} has shape {arrays[key].shape}, but must have one entry for each "
                f"of the {len(x)} series"
            )
    lengths = arrays.get("lengths", np.full(len(x), x.shape[1])).ravel()
    if lengths.dtype.kind not in "iu" or lengths.min() < 1 or lengths.max() > x.shape[1]:
        raise UserError(f"{source}: lengths must be whole numbers from 1 to {x.shape[1]}")
    targets, per_step = _targets(source, arrays.get("y"), x, layout)
    groups = (
        arrays["groups"].ravel().astype(str).tolist() if "groups" in arrays else [None] * len(x)
    )

    series = []
    for index, (padded, length, target) in enumerate(zip(x, lengths, targets, strict=True)):
        values = padded[:length].astype(np.float64)
        present = np.flatnonzero(~np.isnan(values).all(axis=1))
        if not len(present) or (np.abs(values) > fields.LARGEST).any():
            problem = "a value is too large for float32" if len(present) else "it has no values"
            raise UserError(f"{source}, series {index}: {problem}; NaN marks a missing value")
        target = target[: present[-1] + 1] if per_step else target
        series.append(Series(values[: present[-1] + 1], None, target, index, group=groups[index]))
    count = np.shape(targets[0])[-1] if np.ndim(targets[0]) else 1
    names = [str(index) for index in range(count)] if count > 1 else None
    data = SeriesSet(source, series, None, unit="series", per_step=per_step, target_names=names)
    return with_targets(data, layout, expected)


def _targets(source: str, y: np.ndarray | None, x: np.ndarray, layout: Layout) -> tuple[list, bool]:
    """Each series' text, or its array of [targets] or [time, targets]; and if it is the last."""
    if y is None:
        return [None] * len(x), False
    y = np.strings.decode(y, errors="replace") if y.dtype.kind == "S" else y
    y = np.strings.strip(y) if y.dtype.kind == "U" else y
    fits_steps = y.shape[:2] == x.shape[:2] and y.ndim <= 3
    per_step = {"auto": fits_steps and x.shape[1] > 1, "step": True}.get(layout.labels_per, False)
    if not (fits_steps if per_step else y.shape[:1] == x.shape[:1] and y.ndim <= 2) or not y.size:
        raise UserError(
            f"{source}: y has shape {y.shape}, but must have one entry for each of the {len(x)} "
            f"series{f' and each of their {x.shape[1]} steps' * per_step}"
        )
    if per_step:
        return list(y.reshape(*x.shape[:2], -1)), True
    if y.size == len(x):
        return list(map(str, y.ravel().tolist())), False
    if (
        np.isin(y, (0, 1)).all()
        and (np.count_nonzero(y, axis=1) == 1).all()
        and layout.target == "auto"
    ):
        raise UserError(f"{source}: y looks one-hot; save y.argmax(1), or set config.data.target")
    return list(y), False


def _load(source: str, path: Path, groups: str) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            assert archive.zip is not None
            # A small file can unpack to a huge one.
            if sum(member.file_size for member in archive.zip.infolist()) > 8 * MOST_VALUES:
                raise UserError(f"{source}: the arrays unpack to more than the limit of 4 GiB")
            keys = {key.lower(): key for key in archive.files}
            if "x" not in keys:
                raise UserError(f"{source}: it has {', '.join(archive.files)}, but no array x")
            for near, key in _NEAR_MISSES.items():
                if near in keys and key not in keys:
                    raise UserError(f"{source}: it has the array {keys[near]}; name it {key}")
            wanted = {key: key for key in _KEYS} | {"groups": groups}
            return {key: np.asarray(archive[keys[x]]) for key, x in wanted.items() if x in keys}
    except UserError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError) as error:
        raise UserError(
            f"{source}: this is not a whole .npz file of plain arrays; save labels as y.astype(str)"
        ) from error


def _time_second(source: str, x: np.ndarray, time_axis: int) -> np.ndarray:
    if x.dtype.kind not in "biuf" or x.ndim not in (2, 3) or not x.size:
        raise UserError(
            f"{source}: x is {x.dtype} of shape {x.shape}, but must be real numbers of shape "
            "(series, time) or (series, time, channels)"
        )
    check_size(source, *x.shape)
    if x.ndim == 2:
        return x[..., None]
    if not time_axis and x.shape[2] > x.shape[1]:
        raise UserError(
            f"{source}: x has shape {x.shape}. Set config.data.time_axis to 2 if that is (series, "
            "channels, time), or to 1 if it is (series, time, channels)"
        )
    return x.swapaxes(1, 2) if time_axis == 2 else x
