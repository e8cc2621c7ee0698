"""The study's data, as files for the trainer. Each function returns the config's settings."""

import gzip
from pathlib import Path

import numpy as np

from samu_jax import data

_FASHION_TRAINED, _PIXELS_AT_ONCE = 20_000, 8
_PLAID_STEPS = 128


def permuted_fashion(source: Path, folder: Path) -> dict[str, str]:
    """Each image's 784 pixels in one fixed random order, as 98 steps of 8."""
    order, settings = np.random.default_rng(0).permutation(784), {}
    for split, prefix in ("train", "train"), ("test", "t10k"):
        images, labels = (
            np.frombuffer(gzip.decompress((source / name).read_bytes()), np.uint8, offset=header)
            for name, header in (
                (f"{prefix}-images-idx3-ubyte.gz", 16),
                (f"{prefix}-labels-idx1-ubyte.gz", 8),
            )
        )
        pixels = images.reshape(-1, 784)[:_FASHION_TRAINED, order]
        settings[f"data.{split}"] = path = str(folder / f"fashion-{split}.npz")
        np.savez(path, x=pixels.reshape(len(pixels), -1, _PIXELS_AT_ONCE), y=labels[: len(pixels)])
    return settings


def dictionary(source: Path, folder: Path) -> dict[str, str]:
    (path := folder / "gcide.txt").write_bytes(gzip.decompress(source.read_bytes()))
    return {"data.train": str(path)}


def plaid(source: Path, folder: Path) -> dict[str, str]:
    """Each series' start, standardised by itself.

    The currents span six powers of ten, so one scale for them all would flatten most.
    """
    settings = {}
    for split in "train", "test":
        found = data.read_series(str(source / f"PLAID_{split.upper()}.ts"), data.Layout()).series
        x = np.full((len(found), _PLAID_STEPS), np.nan)
        for row, series in zip(x, found, strict=True):
            values = series.values[:_PLAID_STEPS, 0].astype(float)
            row[: len(values)] = (values - values.mean()) / values.std()
        settings[f"data.{split}"] = path = str(folder / f"plaid-{split}.npz")
        np.savez(path, x=x, y=np.array([series.target for series in found]))
    return settings
