"""Which implementation of a scan runs."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from samu_jax.ops import arguments, derivatives, records, sharding
from samu_jax.ops.implementations import Implementation, Name, checked, is_kernel, name_of
from samu_jax.ops.records import Op, Workload

_RECURRENCES = "samu", "real", "rglru"
_SHORTEST_PARALLEL_SCAN = 256

Body = Callable[..., tuple[Array, Array]]


def resolve_implementation(
    name: Implementation | str,
    recurrence: Op,
    shape: tuple[int, ...],
    *,
    dtype: DTypeLike = jnp.float32,
    groups: int = 1,
    training: bool = True,
) -> Name:
    """Returns the implementation that `name` stands for, on writes of the given shape.

    Args:
        name: An `implementation`.
        recurrence: "samu", "real" or "rglru".
        shape: (*batch, time, real states).
        dtype: The writes' dtype.
        groups: SAMU's controllers.
        training: Whether the scan is differentiated.

    Raises:
        ValueError: If the name is unknown, or cannot run on this JAX.
    """
    if recurrence not in _RECURRENCES:
        raise ValueError(f"recurrence {recurrence!r} is not one of {', '.join(_RECURRENCES)}")
    implementation = checked(name)
    if implementation == "auto":
        workload = _workload(recurrence, shape, dtype, groups)
        implementation = records.fastest(workload, training) or _xla_path(workload)
    return name_of(implementation)


def scan(
    op: Op,
    body: Body,
    implementation: Implementation,
    per_token: tuple[Array, ...],
    shared: tuple[Array, ...],
    initial_state: Array | None,
    reset: Array | None,
    mask: Array | None,
    groups: int = 1,
) -> tuple[Array, Array]:
    """Runs `body(implementation, *per_token, *shared, state, reset, mask)` on one batch axis."""
    write, implementation = per_token[0], checked(implementation)
    flags = arguments.token_flags(reset, mask, write.shape[:-1])
    state = arguments.starting_state(initial_state, *per_token, *shared)
    if write.size == 0:
        return write, state

    rows = arguments.merge_batch((per_token, state, flags), write.shape[:-2])
    is_local = sharding.is_split(rows[1].shape[0])
    sharding.check_can_split(implementation, rows[1].shape[0])

    def run(rows: tuple, shared: tuple) -> tuple[Array, Array]:
        per_token, state, flags = rows
        operands = (*per_token, *shared, state)
        if implementation != "auto":
            return body(implementation, *operands, *flags)
        workload = _workload(op, per_token[0].shape, write.dtype, groups)
        if not suits_kernels(operands, is_local):
            return body(_xla_path(workload), *operands, *flags)
        return _run_fastest(body, workload, operands, flags)

    states, final = sharding.on_each_shard(run, rows, shared)
    return states.reshape(write.shape), final.reshape(state.shape)


def suits_kernels(operands: Any, is_local: bool = False) -> bool:
    """False for float64, symbolic shapes, and sharded arrays, which a kernel would gather."""
    return all(
        t.dtype != jnp.float64
        and (is_local or t.sharding.mesh.size <= 1)
        and not any(map(jax.export.is_symbolic_dim, t.shape))
        for t in map(jax.typeof, jax.tree.leaves(operands))
    )


def on_gpu(kernel: Callable[..., Any], elsewhere: Callable[..., Any]) -> Callable[..., Any]:
    """A machine with a GPU still runs some programs on its CPU."""
    return functools.partial(lax.platform_dependent, cuda=kernel, default=elsewhere)


def _workload(op: Op, shape: tuple[int, ...], dtype: DTypeLike, groups: int) -> Workload:
    *batch, time, width = shape
    return Workload(op, jnp.dtype(dtype).name, math.prod(batch), time, width, groups)


def _xla_path(workload: Workload) -> Name:
    # An accelerator launches kernels for every turn of a loop, so there fewer turns pay for the
    # second pass over the writes.
    is_long = workload.time >= _SHORTEST_PARALLEL_SCAN
    return "associative" if is_long and jax.default_backend() != "cpu" else "xla"


def _run_fastest(
    body: Body, workload: Workload, operands: tuple, flags: tuple
) -> tuple[Array, Array]:
    fallback = _xla_path(workload)
    inference, training = (records.fastest(workload, mode) or fallback for mode in (False, True))
    if inference == training and not is_kernel(training):
        return body(training, *operands, *flags)
    return _run_winners(body, (inference, training), fallback, operands, flags)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _run_winners(
    body: Body, winners: tuple[Implementation, ...], fallback: Name, operands: tuple, flags: tuple
) -> tuple[Array, Array]:
    def program(implementation: Implementation) -> derivatives.Program:
        def run(operands: tuple, flags: tuple) -> tuple[Array, Array]:
            return body(implementation, *operands, *flags)

        if not is_kernel(implementation):
            return run
        return on_gpu(derivatives.with_every_derivative(run, program(fallback)), program(fallback))

    return derivatives.unless_differentiated(*map(program, winners))(operands, flags)
