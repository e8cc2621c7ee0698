"""Makes the processes of a `jax.distributed` job choose alike: the first proposal holds for all.

Nobody waits for anybody. A collective would deadlock, since one process may trace a program that
the others never do.
"""

import contextlib

import jax
from jax._src import distributed  # JAX has no public way to its coordinator's key-value store.


def agreed(name: str) -> str | None:
    """What has been agreed under this name, if anything."""
    if client := distributed.global_state.client:
        with contextlib.suppress(jax.errors.JaxRuntimeError):  # There is no such key.
            return client.key_value_try_get(f"samu-jax/{name}")
    return None


def propose(name: str, value: str) -> str:
    """Returns `value`, unless another process proposed one first."""
    if not (client := distributed.global_state.client):
        return value
    with contextlib.suppress(jax.errors.JaxRuntimeError):  # The key exists.
        client.key_value_set(f"samu-jax/{name}", value)
    return client.key_value_try_get(f"samu-jax/{name}")
