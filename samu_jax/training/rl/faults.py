"""What stops play. Compiled code can't raise, so it returns flags for the host to read."""

from typing import Any, NamedTuple

import numpy as np

from samu_jax.errors import NonFiniteError, UserError


class Faults(NamedTuple):
    """A flag for each environment. A cause is listed before its effects."""

    observation: Any = False
    reward: Any = False
    mask: Any = False
    policy: Any = False

    def union(self, other: "Faults") -> "Faults":
        return Faults(*(x | y for x, y in zip(self, other, strict=True)))

    def raise_first(self, environment: str) -> None:
        for is_found, message in zip(self, _MESSAGES, strict=True):
            if np.asarray(is_found).any():
                kind = NonFiniteError if message == _MESSAGES.policy else UserError
                raise kind(message.format(environment))


_MESSAGES = Faults(
    observation="an observation of {} is not finite: it holds NaN, or is beyond float32's range",
    reward="a reward of {} is not finite: it is NaN, or beyond float32's range",
    mask="an action mask of {} allows no action, though its episode goes on",
    policy="the policy's output is not finite: it has diverged, or {} gives huge numbers",
)


def is_not_finite(x: Any) -> Any:
    """For NumPy's arrays or JAX's, without moving them."""
    return ~(abs(x) < np.inf)
