"""That reading a file is linear in its size, and that generating is constant for each token."""

import itertools
import tempfile
import time
import tracemalloc
from pathlib import Path

import jax
import numpy as np
from timing import print_heading, print_row

from samu_jax import data, training
from samu_jax.models import generate

SERIES, LENGTH = 500, 128  # About the size of a usual archive file
STEPS = data.Layout(series_column="series", time_column="time")


def write_files(folder: Path, count: int) -> dict[str, tuple[Path, data.Layout]]:
    x, y = np.random.default_rng(0).normal(size=(count, LENGTH)).round(6), np.arange(count) % 5
    np.savez(folder / "a.npz", x=x, y=y)
    np.savetxt(folder / "a.tsv", np.column_stack([y, x]), "%g", "\t")
    steps = [*np.indices(x.shape).reshape(2, -1), x.ravel(), y.repeat(LENGTH)]
    header = "series,time,x,label"
    np.savetxt(folder / "a.csv", np.column_stack(steps), "%g", ",", header=header, comments="")
    rows = (f"{','.join(map(str, values))}:{label}\n" for values, label in zip(x, y, strict=True))
    (folder / "a.ts").write_text("@classLabel true 0 1 2 3 4\n@data\n" + "".join(rows))
    files = {f".{kind}": (folder / f"a.{kind}", data.Layout()) for kind in ("ts", "tsv", "npz")}
    return files | {".csv, a step a row": (folder / "a.csv", STEPS)}


def cost_of_reading(path: Path, layout: data.Layout) -> tuple[float, int]:
    """The least seconds of three, and the peak bytes, to read and encode a file."""

    def read() -> float:
        start = time.perf_counter()
        found = data.read_series(str(path), layout)
        data.Encoding.fit(found).encode(found)
        return time.perf_counter() - start

    seconds = min(read() for _ in range(3))
    tracemalloc.start()
    read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak


def reading() -> None:
    costs: dict[str, list[tuple[float, int]]] = {}
    for count in (SERIES, 10 * SERIES):
        with tempfile.TemporaryDirectory() as folder:
            for kind, file in write_files(Path(folder), count).items():
                costs.setdefault(kind, []).append(cost_of_reading(*file))
    print_heading("file", "s", "MB", "time at ten times the size", "memory at ten times the size")
    for kind, ((seconds, peak), large) in costs.items():
        ratios = f"{large[0] / seconds:.1f}", f"{large[1] / peak:.1f}"
        print_row(kind, f"{seconds:.2f}", f"{peak / 1e6:.1f}", *ratios)


def generating() -> None:
    model, key = training.Text(training.text_config()).model, jax.random.key(0)
    params = jax.jit(model.initial_params)(key, np.zeros((1, 1), np.int32))
    tokens = itertools.chain.from_iterable(
        x[0] for x in generate(model, params, [b"\n"], key, 10_000)
    )
    print_heading("after token", "µs a token", "bytes of live arrays")
    for start, end in itertools.pairwise([0, 100, 1000, 10_000]):
        moments = [time.perf_counter() for _ in itertools.islice(tokens, end - start)]
        live = sum(array.nbytes for array in jax.live_arrays())
        print_row(end, f"{1e6 * np.diff(moments[-81:]).mean():.0f}", live)


if __name__ == "__main__":
    reading()
    generating()
