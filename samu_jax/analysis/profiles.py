"""What a cell does on some data: its spectrum, time scales, gains, variance and controls."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from samu_jax.analysis import gates, modes
from samu_jax.analysis.probes import Probe
from samu_jax.cells import RNN, LinearCell, MinGRUCell, RealTime, RGLRUCell, SAMUCell
from samu_jax.cells.samu import ModalCell
from samu_jax.cells.sequences import Tokens, given
from samu_jax.ops import arguments
from samu_jax.ops.equations.samu import Coefficients, input_gain

_GATES: dict[type, gates.Gate] = {RGLRUCell: "rglru", MinGRUCell: "convex"}
_LEAST_RADIUS, _MOST_RADIUS = 1e-30, 1 - 2.0**-25  # Float32 rounds the rest to 0 and to 1.


class Control(NamedTuple):
    """One of SAMU's two controls."""

    values: np.ndarray  # [tokens, groups]
    bound: float  # No training can take a value beyond this, either way.

    @property
    def use(self) -> float:
        """The share of the range that the middle 98% of tokens span, averaged over groups."""
        low, high = np.percentile(self.values, [1, 99], axis=0)
        return float((high - low).mean() / (2 * self.bound)) if self.bound else 0.0


class Profile(NamedTuple):
    """A unit is a complex mode or a real channel. What doesn't apply to a cell is None.

    Attributes:
        cell: The name of the cell's class.
        spectrum: Each unit's multiplier, as a geometric mean over tokens. For a cell that is not
            diagonal, such as a GRU, the eigenvalues of its mean Jacobian.
        measured_variance: Of each unit's state, over the tokens.
        multipliers: [tokens, units].
        predicted_variance: What the same tokens would give if each were drawn independently, as in
            white noise. On long sequences with a constant gate, it is the stationary variance.
        dc_gain: The power gain on a unit's own constant input, after any projection or input gate.
            It is taken at the mean gate or the mean controls.
        peak_gain: The same at a mode's own frequency.
        eta: SAMU's control of the decay rate.
        delta: SAMU's control of the phase.
    """

    cell: str
    spectrum: np.ndarray
    measured_variance: np.ndarray
    multipliers: np.ndarray | None = None
    predicted_variance: np.ndarray | None = None
    dc_gain: np.ndarray | None = None
    peak_gain: np.ndarray | None = None
    eta: Control | None = None
    delta: Control | None = None

    @property
    def time_scales(self) -> np.ndarray:
        """The tokens in which each part of the spectrum fades by a factor of e; or infinity."""
        return time_scales(self.spectrum)


def time_scales(multipliers: np.ndarray) -> np.ndarray:
    fades = (radii := np.abs(multipliers)) < 1
    return np.where(fades, gates.time_scale(radii * fades), np.inf)


def profile_cell(
    cell: nn.RNNCellBase,
    variables: Any,
    xs: Array,
    *,
    reset: Array | None = None,
    mask: Array | None = None,
    selector: Array | None = None,
) -> Profile:
    """Runs a cell over `xs`, [*batch, time, features], from a fresh carry.

    It takes this library's cells, your own `LinearCell`, and Flax's GRU, LSTM and plain cell.

    >>> cell, xs = SAMUCell(modes=8), jax.random.normal(jax.random.key(0), (4, 50, 3))
    >>> variables = cell.init(jax.random.key(1), cell.initialize_carry(None, (3,)), xs[0, 0])
    >>> profile = profile_cell(cell, variables, xs)
    >>> profile.time_scales.shape, profile.eta.use
    ((8,), 0.0)
    """
    if isinstance(cell, RealTime):
        raise TypeError("profile the bare cell, which has the same parameters as RealTime(cell)")
    tokens = _flattened(Tokens(jnp.asarray(xs), given(selector=selector), reset, mask))
    is_real = np.asarray(tokens.mask)
    if not is_real.any():
        raise ValueError("there is no real token to profile the cell on")
    if isinstance(cell, LinearCell):  # The one scan that has a forward derivative on any device
        cell = cell.clone(implementation="reference")
    probe = Probe(cell, variables, tokens)
    states = probe.states()
    if (parts := _diagonal_parts(probe)) is None:
        spectrum = np.linalg.eigvals(probe.mean_jacobian(states)).astype(complex)
        return Profile(type(cell).__name__, spectrum, states[is_real].var(axis=0))

    (writes, multipliers), states = parts, _units(cell, states)
    predicted = _variance_if_white(writes, multipliers, states, probe.first_tokens(), is_real)
    multipliers = multipliers[is_real]
    radii = np.abs(multipliers).clip(_LEAST_RADIUS)
    spectrum = np.exp(np.log(radii).mean(axis=0) + 1j * np.angle(multipliers.mean(axis=0)))
    variance = states[is_real].var(axis=0)
    profile = Profile(type(cell).__name__, spectrum, variance, multipliers, predicted)
    if isinstance(cell, ModalCell):
        return _with_modal_parts(profile, cell, nn.unbox(variables)["params"], tokens)
    if gate := _GATES.get(type(cell)):
        mean_gate = radii.mean(axis=0).clip(max=_MOST_RADIUS)
        return profile._replace(dc_gain=gates.dc_power_gain(mean_gate, gate))
    return profile


def profile_model(
    model: nn.Module, variables: Any, *args: Any, **kwargs: Any
) -> dict[str, Profile]:
    """Applies a Flax model, and profiles each cell on what reaches it, by the cell's path.

    It finds the cells that run in `samu_jax.RNN` or through their `scan`, and not those in Flax's
    own `RNN`. They must not be inside a transform such as `jit` or `remat`. Each call of a cell is
    profiled from a fresh carry; a second has the key "path#2".
    """
    found: dict[str, tuple[Any, Tokens]] = {}
    calls: Counter[str] = Counter()

    def note(cell: nn.Module, tokens: Tokens) -> None:
        cell = cell.cell if isinstance(cell, RealTime) else cell
        calls[path := "/".join(cell.path)] += 1
        found[path if calls[path] == 1 else f"{path}#{calls[path]}"] = cell.unbind(), tokens

    def watch(call: Callable, args: tuple, kwargs: dict, context: Any) -> Any:
        module, result = context.module, call(*args, **kwargs)
        if isinstance(module, LinearCell | RealTime) and context.method_name in (
            "scan",
            "gated_scan",
        ):
            reset, mask, selector = (kwargs.get(k) for k in ("reset", "mask", "selector"))
            xs = kwargs["xs"] if "xs" in kwargs else args[1]
            note(module, Tokens(xs, given(selector=selector), reset, mask))
        elif isinstance(module, RNN) and context.method_name == "_step_through":
            note(module.cell, args[2])
        return result

    with nn.intercept_methods(watch):
        model.apply(variables, *args, **kwargs)
    if any(isinstance(tokens.inputs, jax.core.Tracer) for _, tokens in found.values()):
        raise ValueError("a cell runs inside a transform such as jit or remat; turn that off")
    return {
        path: profile_cell(cell, own, xs, reset=reset, mask=mask, **sides)
        for path, ((cell, own), (xs, sides, reset, mask)) in found.items()
    }


def _flattened(tokens: Tokens) -> Tokens:
    """With one batch axis, both flags, and zeros for padding."""
    arguments.check_axes("xs", tokens.inputs, "time", "features")
    shape = tokens.inputs.shape[:-1]
    for name, side in tokens.sides.items():
        arguments.check_side_input(name, side, tokens.inputs.shape)
    reset, mask = arguments.token_flags(tokens.reset, tokens.mask, shape)
    inputs, sides = arguments.zero_padding(mask, tokens[:2])
    tokens = Tokens(
        inputs,
        sides,
        jnp.zeros(shape, bool) if reset is None else reset,
        jnp.ones(shape, bool) if mask is None else mask,
    )
    batch = math.prod(shape[:-1])
    return jax.tree.map(lambda x: x.reshape(batch, *x.shape[len(shape) - 1 :]), tokens)


def _units(cell: nn.RNNCellBase, reals: np.ndarray) -> np.ndarray:
    if not isinstance(cell, ModalCell):
        return reals
    return reals[..., : cell.modes] + 1j * reals[..., cell.modes :]


def _diagonal_parts(probe: Probe) -> tuple[np.ndarray, np.ndarray] | None:
    """Each token's writes and multipliers, if each unit follows only itself."""
    cell = probe.cell
    if isinstance(cell, ModalCell):
        writes, multipliers = probe.linear_parts(np.repeat([1.0, 0.0], cell.modes))
        return _units(cell, writes), _units(cell, multipliers)
    if not isinstance(cell, LinearCell):
        return None
    writes, multipliers = probe.linear_parts(np.ones(cell.state_size))
    ramp = np.linspace(1, 2, cell.state_size)
    is_diagonal = np.allclose(probe.linear_parts(ramp)[1], multipliers * ramp, atol=1e-5)
    return (writes, multipliers) if is_diagonal else None


def _variance_if_white(
    writes: np.ndarray,
    multipliers: np.ndarray,
    states: np.ndarray,
    is_first: np.ndarray,
    is_real: np.ndarray,
) -> np.ndarray:
    """The mean and mean square of a s + b follow from those of s, if a and b are drawn afresh."""
    a, b = multipliers[is_real], writes[is_real]
    moments = a, b, abs(a) ** 2, a * b.conj(), abs(b) ** 2
    mean_a, mean_b, square_a, product, square_b = (x.mean(axis=0) for x in moments)
    # The real tokens are in order, and each segment starts with a first one.
    lengths = np.diff(np.flatnonzero(is_first[is_real]), append=len(a))
    mean, square = states[is_first].mean(axis=0), (abs(states[is_first]) ** 2).mean(axis=0)
    total, total_square = np.zeros_like(mean), np.zeros_like(square)
    for age in range(lengths.max()):
        share = (lengths > age).sum() / len(a)
        total, total_square = total + share * mean, total_square + share * square
        square = square_a * square + 2 * (product * mean).real + square_b
        mean = mean_a * mean + mean_b
    return (total_square - abs(total) ** 2).clip(0)


def _with_modal_parts(profile: Profile, cell: ModalCell, params: Any, tokens: Tokens) -> Profile:
    scale = cell.bound if isinstance(cell, SAMUCell) else 0.0
    known = Coefficients.of(params, scale, jnp.float32)
    selector = tokens.sides.get("selector", tokens.inputs)[np.asarray(tokens.mask)]
    eta, delta = (np.asarray(control, np.float64) for control in known.controls(selector))
    mean_eta, mean_delta = (x.mean(0).repeat(cell.modes // x.shape[1]) for x in (eta, delta))
    learned = np.asarray(known.gamma / input_gain(known.nu), np.float64) ** 2
    profile = profile._replace(
        dc_gain=learned * modes.samu_dc_power_gain(known.nu, known.theta, mean_eta, mean_delta),
        peak_gain=learned * modes.samu_peak_power_gain(known.nu, mean_eta),
    )
    if known.controller is None:
        return profile
    return profile._replace(eta=Control(eta, abs(scale) / 2), delta=Control(delta, abs(scale)))
