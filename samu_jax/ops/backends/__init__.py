"""The back ends, and the one way in to them.

A call goes `run` -> `Backend.cell` -> `Backend.scan` -> an XLA solver or a kernel.
"""

import math
import typing
from collections.abc import Hashable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from samu_jax.ops import sharding
from samu_jax.ops.backends.associative import Associative
from samu_jax.ops.backends.auto import Auto
from samu_jax.ops.backends.base import Backend
from samu_jax.ops.backends.pallas import Pallas
from samu_jax.ops.backends.reference import Reference
from samu_jax.ops.backends.triton import Triton
from samu_jax.ops.backends.xla import Xla
from samu_jax.ops.requests import (
    Cell,
    Convolution,
    Recurrence,
    Request,
    Scan,
    Workload,
    map_batched,
)

Name = Literal["auto", "reference", "xla", "associative", "pallas", "pallas_interpret", "triton"]
IMPLEMENTATIONS: tuple[Name, ...] = typing.get_args(Name)
Implementation = Name | Backend

_BUILT_IN = Auto(), Reference(), Xla(), Associative(), Pallas(), Pallas(interpret=True), Triton()
_BY_NAME = {backend.name: backend for backend in _BUILT_IN}


def resolve(implementation: Implementation | str) -> Backend:
    """Returns the back end that an `implementation` stands for.

    Raises:
        ValueError: If it is unknown, or needs something that isn't installed.
    """
    backend = _BY_NAME.get(implementation) if isinstance(implementation, str) else implementation
    if not isinstance(backend, Backend):
        raise ValueError(
            f"implementation {implementation!r} is not one of {', '.join(IMPLEMENTATIONS)}, "
            "nor an instance of ops.Backend"
        )
    if not isinstance(backend, Hashable):
        raise ValueError(f"implementation {backend!r} must be hashable: use a frozen dataclass")
    if missing := backend.not_installed():
        raise ValueError(f"implementation {backend.name!r} {missing}")
    return backend


def run(implementation: Implementation, request: Request) -> tuple[Any, Any]:
    """Runs a request that has any number of batch axes."""
    backend, batch = resolve(implementation), request.shape[:-2]
    if 0 in request.shape:
        backend = Reference()  # There is nothing to launch.
    size = math.prod(batch)
    request = map_batched(lambda x: jnp.reshape(x, (size, *jnp.shape(x)[len(batch) :])), request)
    backend.check(request.workload)
    method: Any = {Scan: backend.scan, Cell: backend.cell, Convolution: backend.convolve}[
        type(request)
    ]
    is_split = 0 not in request.shape and sharding.is_split(size)
    results = sharding.on_each_shard(method, request) if is_split else method(request)
    return jax.tree.map(lambda x: x.reshape((*batch, *x.shape[1:])), results)


def resolve_implementation(
    name: Implementation | str,
    recurrence: Recurrence,
    shape: tuple[int, ...],
    *,
    dtype: DTypeLike = jnp.float32,
    groups: int = 1,
    training: bool = True,
) -> str:
    """Returns the name of the back end that `name` stands for, on writes of the given shape.

    Args:
        name: An `implementation`.
        recurrence: "samu", "real", "rglru" or "mingru".
        shape: (*batch, time, real states).
        dtype: The writes' dtype.
        groups: SAMU's controllers.
        training: Whether the scan is differentiated.

    Raises:
        ValueError: If the name is unknown, or cannot run on this JAX.
    """
    if recurrence not in (known := typing.get_args(Recurrence)):
        raise ValueError(f"recurrence {recurrence!r} is not one of {', '.join(known)}")
    backend, (*batch, time, width) = resolve(name), shape
    workload = Workload(recurrence, jnp.dtype(dtype).name, math.prod(batch), time, width, groups)
    return (backend.choose(workload, training) if isinstance(backend, Auto) else backend).name
