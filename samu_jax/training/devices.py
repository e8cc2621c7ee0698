"""Spreads a run over devices and processes. With one of each, nothing here does anything.

Each device computes on its share of each batch, and holds the whole state or a share of it.
Process 0 leads: it alone touches the run folder, so no shared disk is needed.
"""

import contextlib
import hashlib
import json
import logging
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from samu_jax.errors import UserError
from samu_jax.ops.sharding import BATCH_AXIS, share_of

_logger = logging.getLogger(__name__)


def is_leader() -> bool:
    return jax.process_index() == 0


def available() -> list[Any]:
    return jax.devices()


class Spread:
    """The most devices that can share a batch evenly."""

    def __init__(self, batch: int, shard: bool = False) -> None:
        devices = available()
        self.count = max(n for n in range(1, len(devices) + 1) if batch % n == 0)
        if self.count < len(devices):
            problem = (
                f"this job's work comes in {batch} parts, which {len(devices)} devices can't share"
            )
            if jax.process_count() > 1:
                raise UserError(problem)
            _logger.warning("Using %d: %s.", self.count, problem)
        self._shards = shard and self.count > 1
        self._mesh = Mesh(devices[: self.count], BATCH_AXIS, (AxisType.Auto,))

    def in_force(self) -> contextlib.AbstractContextManager:
        return jax.set_mesh(self._mesh) if self.count > 1 else contextlib.nullcontext()

    def staging(self) -> contextlib.AbstractContextManager:
        """In which to make or restore a state. A sharded one may not fit on one device."""
        if not self._shards:
            return contextlib.nullcontext()
        return jax.default_device(jax.local_devices(backend="cpu")[0])

    def everywhere(self, state: Any) -> Any:
        """The leader's state, on the devices."""

        def placed(array: Any) -> Any:
            spec = share_of(np.shape(array), self.count) if self._shards else PartitionSpec()
            whole = np.asarray(from_leader(jax.device_get(array)))
            # `device_put` would compare the processes' copies, and refuse any that holds NaN.
            sharding = NamedSharding(self._mesh, spec)
            return jax.make_array_from_callback(whole.shape, sharding, whole.__getitem__)

        return state if self.count == 1 else jax.tree.map(placed, state)

    def here(self, state: Any) -> Any:
        """A whole copy on one device, or if sharded on the host. Every process must call it."""
        if self._shards:
            return jax.tree.map(lambda x: multihost_utils.process_allgather(x, tiled=True), state)
        return state if self.count == 1 else jax.tree.map(_local, state)


def _local(array: Any) -> Any:
    return array.addressable_data(0) if isinstance(array, jax.Array) else array


def from_leader(tree: Any) -> Any:
    return multihost_utils.broadcast_one_to_all(tree) if jax.process_count() > 1 else tree


def json_from_leader(value: Any) -> Any:
    if jax.process_count() == 1:
        return value
    text = np.frombuffer(json.dumps(value).encode(), np.uint8)
    size = int(from_leader(np.int32(len(text))))
    return json.loads(np.asarray(from_leader(np.resize(text, size)), np.uint8).tobytes())


@contextlib.contextmanager
def all_or_none() -> Iterator[None]:
    """A mistake that one process finds stops them all, and none is left waiting for it."""
    try:
        yield
    except (UserError, OSError):
        _gather(True)
        raise
    if (failed := _gather(False)).any():
        raise UserError(f"process {failed.argmax()} has stopped, and says why")


def check_same(description: Any) -> None:
    """Raises a UserError unless every process gives the same JSON."""
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode()).digest()
    digests = _gather(np.frombuffer(digest, np.uint8))
    if (differs := (digests != digests[0]).any(axis=1)).any():
        raise UserError(
            f"process {differs.argmax()} has another config or other data than process 0"
        )


def _gather(value: Any) -> np.ndarray:
    value = np.asarray(value)
    return multihost_utils.process_allgather(value) if jax.process_count() > 1 else value[None]
