"""Small training jobs, and ways to look at their folders."""

import json

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from samu_jax import training

TINY = {
    "steps": 4,
    "batch_size": 4,
    "eval_every": 2,
    "checkpoint_every": 2,
    "model.layers": 1,
    "model.width": 8,
    "model.state_size": 8,
    "model.bidirectional": False,
}


# Runs the command, and kills it just before a file or folder takes its final name.
KILL_AT_RENAME = """
import os, signal, sys
from samu_jax.training import cli

suffix = sys.argv.pop(1)
def watch(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith(suffix):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(watch)
cli.train_main()
"""


def changed(config, **settings):
    """A double underscore in a keyword stands for a dot."""
    config.update_from_flattened_dict({k.replace("__", "."): v for k, v in settings.items()})
    return config


def tiny_config(**settings):
    """The vowels job, shrunk."""
    return changed(changed(training.load_config("vowels"), **TINY), **settings)


def tiny_ppo(**settings):
    sizes = dict(seeds=1, steps=4, eval_episodes=4, checkpoint_every=2, env__count=4)
    sizes |= dict(ppo__rollout=8, ppo__epochs=1, ppo__minibatches=2)
    sizes |= dict(model__state_size=8, model__width=8, env__name="toy_envs:Clock")
    return changed(training.load_config("ppo"), **sizes | settings)


def tiny_flags(workdir):
    return [f"--workdir={workdir}", *(f"--config.{key}={value}" for key, value in TINY.items())]


def write_series(path, count, seed, *, regression=False):
    """Noisy ramps of unequal lengths, with gaps. The target is the slope, which needs memory."""
    rng = np.random.default_rng(seed)
    lines = ["@targetLabel true" if regression else "@classLabel true falling rising", "@data"]
    for slope in rng.choice([-1, 1], count) * rng.uniform(0.5, 1, count):
        ramp = slope * np.linspace(-1, 1, rng.integers(5, 9))
        values = [f"{x + 0.05 * rng.normal():.3f}" if rng.random() > 0.1 else "?" for x in ramp]
        target = 1000 + 100 * slope if regression else ("falling", "rising")[int(slope > 0)]
        lines.append(f"{','.join(values)}:{target}")
    path.write_text("\n".join(lines))
    return str(path)


def metrics_of(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def saved_state(workdir, step):
    return jax.device_get(ocp.load_checkpointables(workdir / "checkpoints" / str(step)))


def contents(folder):
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in folder.rglob("*")}
