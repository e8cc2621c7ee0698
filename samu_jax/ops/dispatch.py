"""Which implementation of a scan runs."""

import typing
from typing import Literal

import jax

Implementation = Literal["auto", "reference", "xla", "associative", "pallas", "pallas_interpret"]
IMPLEMENTATIONS: tuple[Implementation, ...] = typing.get_args(Implementation)
KERNELS: tuple[Implementation, ...] = ("pallas", "pallas_interpret")

_FIRST_JAX_WITH_KERNELS = (0, 11)
_SHORTEST_PARALLEL_SCAN = 256


def resolve_implementation(
    name: str, recurrence: Literal["samu", "real"], shape: tuple[int, ...]
) -> Implementation:
    """Returns the implementation that `name` stands for, on writes of the given shape.

    Raises:
        ValueError: If the name is unknown, or cannot run this recurrence on this JAX.
    """
    if name not in IMPLEMENTATIONS:
        raise ValueError(f"implementation {name!r} is not one of {', '.join(IMPLEMENTATIONS)}")
    if name in KERNELS and recurrence != "samu":
        raise ValueError(f"implementation {name!r} has no kernel for the real recurrence (RG-LRU)")
    if name in KERNELS and jax.__version_info__ < _FIRST_JAX_WITH_KERNELS:
        raise ValueError(
            f"implementation {name!r} needs jax 0.11 or later, and so Python 3.12 or later; "
            f"this is jax {jax.__version__}"
        )
    if name != "auto":
        return name
    # An accelerator launches kernels for every turn of a loop, so there fewer turns pay for the
    # second pass over the writes. A GPU kernel is never picked unmeasured.
    is_long = shape[-2] >= _SHORTEST_PARALLEL_SCAN
    return "associative" if is_long and jax.default_backend() != "cpu" else "xla"
