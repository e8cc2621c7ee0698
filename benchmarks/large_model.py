"""Compiles the trainer's update of a 2B Griffin for eight H100s, with no GPU, and gives its memory.

Needs the packages of requirements/cuda-compiler.txt. Settings may follow, as in `model.layers=3`.
"""

import sys
from typing import Any

import jax
import numpy as np
import offline
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from samu_jax import training
from samu_jax.data.text import Batch
from samu_jax.ops.sharding import BATCH_AXIS, share_of
from samu_jax.training.config import changed, option_value
from samu_jax.training.task import parameter_count

DEVICES = 8
SETTINGS = {
    "batch_size": DEVICES,
    "shard": True,
    "data.length": 4096,
    "data.vocabulary": 256_000,
    "model.blocks": "recurrent,recurrent,attention",
    "model.cell": "rglru",
    "model.layers": 26,
    "model.width": 2560,
    "model.state_size": 2560,
    "model.expansion": 3.0,
    "model.heads": 10,
    "model.num_blocks": 10,
    "model.window": 2048,
    "model.tied": True,
    "model.logit_cap": 30.0,
    "model.remat": True,
    "model.dtype": "bfloat16",
    "model.implementation": "associative",
}


def main(changes: list[str]) -> None:
    offline.use_no_device()
    given = {key: option_value(value) for key, value in (x.split("=") for x in changes)}
    config = changed(training.text_config(), SETTINGS | given)
    learner: Any = training.Text(config).learner(config.steps)
    mesh = Mesh(offline.cards(DEVICES), BATCH_AXIS, (AxisType.Auto,))

    def placed(x: Any, spec: PartitionSpec) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=NamedSharding(mesh, spec))

    state = jax.eval_shape(learner.initial_state, 0)
    state = jax.tree.map(lambda x: placed(x, share_of(x.shape, DEVICES)), state)
    tokens = np.zeros((config.batch_size, config.data.length), np.int32)
    others = Batch(tokens, tokens, tokens > 0), np.uint32(0), np.int32(0)
    with jax.set_mesh(mesh):
        others = jax.tree.map(lambda x: placed(x, PartitionSpec()), others)
        memory = learner.compiled_update.lower(state, *others).compile().memory_analysis()
    print(f"{parameter_count(state['params']):,} parameters. GiB on each device:")
    print(f"  parameters and optimiser {memory.argument_size_in_bytes / 2**30:.1f}")
    print(f"  temporaries {memory.temp_size_in_bytes / 2**30:.1f}")


if __name__ == "__main__":
    main(sys.argv[1:])
