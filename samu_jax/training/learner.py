"""What the training loop asks of a task, and the optimiser that tasks share."""

from typing import Any, Protocol

import jax
import optax
from flax.traverse_util import path_aware_map
from ml_collections import ConfigDict

from samu_jax.errors import UserError
from samu_jax.ops.records import Workload

State = dict[str, Any]  # A pytree of arrays, with the model's parameters under "params".
Metrics = dict[str, Any]

_FINAL_LEARNING_RATE = 0.01  # Of the peak. Not zero, so that a run that is extended still learns.
_DECAYED = {"kernel", "w", "wx1", "wx2"}  # Decay would bias time scales, gains and offsets.


class Learner(Protocol):
    """A task, a model and an optimiser. Everything that changes is in the state."""

    def metadata(self) -> dict[str, Any]:
        """JSON that evaluation needs beside the config.

        Under "fingerprints" it has a hash of the data for each config key that names a file.
        """
        ...

    def workloads(self) -> list[Workload]:
        """The scans for which `auto` picks an implementation. The loop calibrates them."""
        ...

    def initial_state(self) -> State: ...

    def update(self, state: State, step: int) -> tuple[State, Metrics]:
        """Makes update number `step`, counted from 0."""
        ...

    def validate(self, state: State) -> Metrics: ...

    def report(self, state: State) -> Metrics:
        """The result of the run, and the only use of test data."""
        ...


def learning_rate_schedule(config: ConfigDict, horizon: int) -> optax.Schedule:
    """A linear warm-up and a cosine decay over `horizon` updates, and constant after that."""
    warmup, peak = int(config.warmup_fraction * horizon), config.learning_rate
    return optax.warmup_cosine_decay_schedule(
        peak / (warmup + 1), peak, warmup, horizon, _FINAL_LEARNING_RATE * peak
    )


def make_optimizer(config: ConfigDict, schedule: optax.Schedule) -> optax.GradientTransformation:
    """Clipped AdamW, with weight decay on weight matrices alone."""

    def is_decayed(params: Any) -> Any:
        return path_aware_map(lambda path, _: path[-1] in _DECAYED, params)

    return optax.chain(
        optax.clip_by_global_norm(config.clip_norm),
        optax.adamw(schedule, weight_decay=config.weight_decay, mask=is_decayed),
    )


def parameter_count(state: State) -> int:
    return sum(x.size for x in jax.tree.leaves(state["params"]))


def check_device(implementation: str) -> None:
    """Refuses a kernel that this machine can lower but not run."""
    device = jax.devices()[0]
    capability = str(getattr(device, "compute_capability", ""))
    if implementation == "pallas" and not capability.startswith(("9.", "10.")):
        raise UserError(
            f"implementation 'pallas' needs an H100-class GPU or a B200, but JAX's device is "
            f"{device.device_kind!r}; 'pallas_interpret' runs the same kernels anywhere"
        )
    if implementation == "triton" and not capability:
        raise UserError(
            f"implementation 'triton' needs an NVIDIA GPU, but JAX's device is "
            f"{device.device_kind!r}"
        )
