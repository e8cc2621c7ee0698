"""Times updates against their matrix products, in a process that is set up as `samu-train`'s is.

python benchmarks/training_speed.py                     each task, with SAMU
python benchmarks/training_speed.py --cells=all --large every cell, at larger shapes too
python benchmarks/training_speed.py --layers            `RNN` alone, with the same options
"""

import argparse
import contextlib
import io
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict
from products import flops, take_turns
from timing import print_heading, print_row

from samu_jax import RNN, training
from samu_jax.models import CELLS, CellSpec
from samu_jax.training import loop, process
from samu_jax.training.journal import open_journal
from samu_jax.training.task import seed_of
from samu_jax.training.tasks import checked_task

TASKS = "text", "memory", "vowels", "series", "stream", "ppo", "ppo_real_time"
LAYER_SHAPES = {False: (16, 128, 128), True: (8, 1024, 512)}  # Batch, time, and real states
_TURN_SECONDS = 0.15


def config_of(task: str, cell: str, is_large: bool, folder: Path) -> ConfigDict:
    """A shipped config on random data. A large one has four times the width and the states."""
    config, rng = training.load_config(task), np.random.default_rng(0)
    config.model.cell = cell
    if task == "text":
        config.data.train = str(folder / "text")
        Path(config.data.train).write_bytes(rng.bytes(2**16))
    if task == "series":
        config.data.train = str(folder / "series.npz")
        np.savez(config.data.train, x=rng.normal(size=(200, 128)), y=np.arange(200) % 10)
    if "seeds" in config:
        config.seeds, config.steps, config.ppo.rollout = 1, 100, 64
    if "credit" in config and CELLS[cell].recurrence is None:
        config.credit = "backprop"
    if is_large:
        config.model.width *= 4
        config.model.state_size *= 4
    if is_large and config.task == "ppo":
        config.env.count //= 4  # Or the traces would take 8 GB.
    return config


def time_task(config: ConfigDict, workdir: Path) -> tuple[float, float, float]:
    """The seconds of an update alone, of its products, and of an update in the trainer's loop."""
    learner = checked_task(config)(config).learner(config.steps)
    state, step = jax.jit(learner.initial_state)(seed_of(config)), 0
    work = flops(lambda state: learner.update(state, 0), state)

    def alone(count: int = 1) -> Any:
        nonlocal state
        for _ in range(count):
            state = learner.update(state, step)[0]
        return state

    jax.block_until_ready(alone())
    start = time.perf_counter()
    jax.block_until_ready(alone())
    count = max(1, round(_TURN_SECONDS / (time.perf_counter() - start)))

    # These are never the last updates, and none is followed by a validation or a checkpoint.
    config.steps = config.eval_every = config.checkpoint_every = 2**20
    spread = loop.spread_for(config, learner)
    with (
        contextlib.redirect_stderr(io.StringIO()),
        open_journal(workdir, config, config.steps, {"fingerprints": {}}, {}, {}, learner) as (
            journal,
            _,
            _,
        ),
    ):

        def in_loop() -> Any:
            nonlocal state, step
            steps, step = range(step + 1, step + count + 1), step + count
            state = loop.run_updates(config, learner, spread, journal, state, steps)
            return state

        seconds = take_turns({"alone": lambda: alone(count), "loop": in_loop})
    return seconds["alone"] / count, work * seconds["flop"], seconds["loop"] / count


def time_layer(cell: str, shape: tuple[int, int, int]) -> tuple[float, float]:
    """The seconds of a forward and a backward pass through `RNN`, and of their products."""
    layer, xs = RNN(CellSpec(cell, shape[-1]).build()), jax.random.normal(jax.random.key(0), shape)
    params = jax.jit(layer.init)(jax.random.key(1), xs)

    def loss(params: Any, xs: jax.Array) -> jax.Array:
        outputs: Any = layer.apply(params, xs)
        return jnp.square(outputs).sum()

    gradient = jax.jit(jax.grad(loss, (0, 1)))
    seconds = take_turns({"layer": lambda: gradient(params, xs)})
    return seconds["layer"], flops(gradient, params, xs) * seconds["flop"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tasks", default=",".join(TASKS), help="shipped configs")
    parser.add_argument("--cells", default="samu", help="names, or all")
    parser.add_argument("--large", action="store_true", help="adds the larger shapes")
    parser.add_argument("--layers", action="store_true", help="times RNN in place of the tasks")
    arguments = parser.parse_args()
    cells = list(CELLS) if arguments.cells == "all" else arguments.cells.split(",")
    sizes = [False, True] if arguments.large else [False]
    process.keep_freed_memory()

    if arguments.layers:
        print_heading("batch, time, states", "cell", "ms", "time / products")
        for shape in map(LAYER_SHAPES.__getitem__, sizes):
            for cell in cells:
                layer, products = time_layer(cell, shape)
                print_row(shape, cell, f"{1e3 * layer:.1f}", f"{layer / products:.2f}")
        return

    print_heading("config", "cell", "update, ms", "update / products", "in the loop / alone")
    for task in arguments.tasks.split(","):
        for is_large in sizes:
            for cell in cells:
                with tempfile.TemporaryDirectory() as folder:
                    config = config_of(task, cell, is_large, Path(folder))
                    update, products, in_loop = time_task(config, Path(folder, "run"))
                ratios = f"{update / products:.2f}", f"{in_loop / update:.2f}"
                print_row(task + ", large" * is_large, cell, f"{1e3 * update:.1f}", *ratios)


if __name__ == "__main__":
    main()
