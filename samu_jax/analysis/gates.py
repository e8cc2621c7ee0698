"""Energy and gain of `h[t] = a h[t-1] + g u[t]`, for a gate a from 0 to below 1.

`gate="rglru"` has g = sqrt(1 - a^2), as in Griffin (De et al. 2024). `gate="convex"` has
g = 1 - a, as in a GRU or a minGRU. Every function works elementwise, and under `jit` and `grad`.
"""

from typing import Literal

import numpy as np

from samu_jax.analysis.numbers import Numbers, checked, library_of

Gate = Literal["rglru", "convex"]


def impulse_energy(a: Numbers, gate: Gate = "rglru") -> Numbers:
    """The sum of h^2 over all time, after one input of 1: g^2 / (1 - a^2).

    That is 1 for RG-LRU, and (1 - a) / (1 + a) for the convex gate.

    >>> print(impulse_energy(0.9), impulse_energy(0.9, gate="convex").round(3))
    1.0 0.053
    """
    a = _gate_values(a)
    return _squared_input_gain(a, gate) / ((1 - a) * (1 + a))


def stationary_variance(a: Numbers, gate: Gate = "rglru") -> Numbers:
    """The variance at which h settles, on white input of variance 1.

    Each input adds its own share, so this equals `impulse_energy`. RG-LRU's stays 1 under any
    varying gate that doesn't depend on the input.
    """
    return impulse_energy(a, gate)


def dc_power_gain(a: Numbers, gate: Gate = "rglru") -> Numbers:
    """The h^2 at which a constant input of 1 settles: g^2 / (1 - a)^2.

    That is (1 + a) / (1 - a) for RG-LRU, and 1 for the convex gate.

    >>> dc_power_gain([0.9, 0.99, 0.999]).round().tolist()
    [19.0, 199.0, 1999.0]
    """
    a = _gate_values(a)
    return _squared_input_gain(a, gate) / (1 - a) ** 2


def one_step_leak(a: Numbers, gate: Gate = "rglru") -> Numbers:
    """The variance lost in one step on white input, when h and u have variance 1: 1 - a^2 - g^2.

    That is 0 for RG-LRU, and 2 a (1 - a) for the convex gate.
    """
    a = _gate_values(a)
    return (1 - a) * (1 + a) - _squared_input_gain(a, gate)


def varying_gate_bound(mean_a: Numbers, gate: Gate = "rglru") -> Numbers:
    """A bound on the mean h^2 on a constant input of 1, if each step draws its gate afresh.

    The gain of a constant gate at the mean is the most that independent draws can give. For
    RG-LRU, a gate that switches slowly can give far more.
    """
    return dc_power_gain(mean_a, gate)


def time_scale(a: Numbers) -> Numbers:
    """The steps in which a state shrinks by a factor of e: -1 / log(a)."""
    a = _gate_values(a)
    with np.errstate(divide="ignore"):
        return -1 / library_of(a).log(a)


def _gate_values(a: Numbers) -> Numbers:
    return checked("a", a, "at least 0 and less than 1", lambda a: (a >= 0) & (a < 1))


def _squared_input_gain(a: Numbers, gate: Gate) -> Numbers:
    if gate not in ("rglru", "convex"):
        raise ValueError(f"gate is {gate!r}, but must be 'rglru' or 'convex'")
    return (1 - a) * (1 + a if gate == "rglru" else 1 - a)
