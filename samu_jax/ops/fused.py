"""Runs a whole cell in one launch, where that suits its shapes and its `implementation`."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from samu_jax.ops import arguments, derivatives, dispatch, records, sharding
from samu_jax.ops.implementations import Implementation, Pallas, checked
from samu_jax.ops.records import Op, Workload

# Past one tile of tokens, a block reads the weights again for each, and can't split time.
_LONGEST_FUSED_BY_DEFAULT = 64
_MOST_FEATURES = 8192  # The controller's directions lie in shared memory.

Equations = Callable[..., tuple[Any, Array]]


def obstacle(workload: Workload, step_tile: int | None = None) -> str | None:
    """Why the one-launch kernels cannot take this cell, if they can't."""
    capability = getattr(jax.devices()[0], "compute_capability", "9.0")
    if capability != "9.0":
        return f"its products need a Hopper GPU, not one of compute capability {capability}"
    if workload.dtype != "bfloat16":
        return f"the input and dtype must be bfloat16, not {workload.dtype}"
    if workload.op == "rglru_cell":
        if workload.time > 1:
            return "RG-LRU has such a kernel only for a step"
        sizes = {"features / num_blocks": (workload.group_lanes, 64)}
    elif workload.features > _MOST_FEATURES:
        return f"the input must have at most {_MOST_FEATURES} features, not {workload.features}"
    else:
        tile = 128 if workload.time > 1 else step_tile or 16
        sizes = {
            "the input's features": (workload.features, 128),
            "modes / groups": (workload.group_lanes, tile),
        }
    for name, (size, unit) in sizes.items():
        if size % unit or not size:
            return f"{name} must be a multiple of {unit}, not {size}"
    return None


def run_cell(
    op: Op,
    implementation: Implementation,
    equations: Equations,
    operands: tuple[Any, Any, Array],
    flags: tuple[Array | None, Array | None],
    *,
    dtype: Any,
    groups: int,
    ruled_out: str | None = None,
    **options: Any,
) -> tuple[Any, Array]:
    """Returns `equations(params, carry, xs, reset, mask)`, or the same from one launch.

    Under a derivative the equations always run, since they keep what the backward pass needs.

    Args:
        op: The kernel's name in `samu_kernels.mosaic`.
        implementation: The cell's.
        equations: The cell, with its products in XLA. Equal ones share a compiled program.
        operands: The parameter tree, the carry and the inputs.
        flags: The reset and the mask.
        dtype: That of the cell's products.
        groups: SAMU's controllers, or RG-LRU's blocks.
        ruled_out: A reason of the cell's own why no kernel can run it.
        **options: For the kernel.
    """
    params, carry, xs = operands
    (*batch, time, features), width = xs.shape, jax.tree.leaves(carry)[0].shape[-1]
    name = jnp.dtype(dtype if xs.dtype == jnp.bfloat16 else xs.dtype).name
    workload = Workload(op, name, math.prod(batch), time, width, groups, features)
    if arguments.state_dtype(*jax.tree.leaves(operands)) != jnp.float32:
        ruled_out = "the state must be float32"
    implementation = checked(implementation)
    sharding.check_can_split(implementation, workload.batch)
    settings = _settings(implementation, workload, ruled_out, operands) if xs.size else None
    if settings is None:
        return equations(*operands, *flags)

    carry = jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), carry)
    launch = _Launch(op, settings, tuple(options.items()))
    return _run(launch, equations, implementation == "auto", (params, carry, xs), flags)


def _settings(
    implementation: Implementation, workload: Workload, ruled_out: str | None, operands: Any
) -> Pallas | None:
    """The one-launch kernel's settings, or None if the equations are to run."""
    if implementation == "auto":
        if ruled_out or not dispatch.suits_kernels(operands) or obstacle(workload):
            return None
        winner = records.fastest(workload, training=False)
        if isinstance(winner, Pallas) and winner.fused and not obstacle(workload, winner.step_tile):
            return winner
        return None
    if not isinstance(implementation, Pallas):
        return None
    reason = ruled_out or obstacle(workload, implementation.step_tile)
    if implementation.fused and reason:
        raise ValueError(f"this cell cannot run in one launch: {reason}")
    if implementation.fused is None and not reason:
        return implementation if workload.time <= _LONGEST_FUSED_BY_DEFAULT else None
    return implementation if implementation.fused else None


@dataclasses.dataclass(frozen=True)
class _Launch:
    op: Op
    settings: Pallas
    options: tuple[tuple[str, Any], ...]

    def __call__(self, operands: tuple, flags: tuple) -> tuple[Any, Array]:
        from samu_kernels import mosaic

        params, carry, xs = operands
        batch, settings = xs.shape[:-2], self.settings

        def launch(rows: tuple, params: Any) -> Any:
            kernel, options = getattr(mosaic, self.op), dict(self.options)
            return kernel(
                params, *rows, step_tile=settings.step_tile, interpret=settings.interpret, **options
            )

        with jax.named_scope(self.op):
            rows = arguments.merge_batch((carry, xs, *flags), batch)
            results = sharding.on_each_shard(launch, rows, params)
        *leaves, ys = (x.reshape(*batch, *x.shape[1:]) for x in jax.tree.leaves(results))
        return jax.tree.unflatten(jax.tree.structure(carry), leaves), ys


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _run(
    launch: _Launch, equations: Equations, is_auto: bool, operands: tuple, flags: tuple
) -> tuple[Any, Array]:
    def in_xla(operands: tuple, flags: tuple) -> tuple[Any, Array]:
        return equations(*operands, *flags)

    inference = dispatch.on_gpu(launch, in_xla) if is_auto else launch
    return derivatives.unless_differentiated(inference, in_xla)(operands, flags)
