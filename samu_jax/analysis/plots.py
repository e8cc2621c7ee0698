"""Draws a `Profile`. Each function takes a Matplotlib `Axes`."""

import numpy as np
from matplotlib.axes import Axes

from samu_jax.analysis.profiles import Control, Profile, time_scales

_SHORTEST, _LONGEST = 0.1, 1e7  # Time scales beyond these are drawn at them.
_TOKENS_SHOWN = 60


def spectrum(axes: Axes, profile: Profile) -> None:
    """The multipliers in the unit disc, over a sample of single tokens' own."""
    circle = np.exp(1j * np.linspace(0, 2 * np.pi, 200))
    axes.plot(circle.real, circle.imag, color="0.4", linewidth=0.8)
    axes.axhline(0, color="0.85", linewidth=0.8, zorder=0)
    axes.axvline(0, color="0.85", linewidth=0.8, zorder=0)
    if _varies(profile):
        assert profile.multipliers is not None
        sample = np.random.default_rng(0).choice(profile.multipliers, _TOKENS_SHOWN).ravel()
        axes.plot(sample.real, sample.imag, ".", color="C1", markersize=2, label="single tokens")
    axes.plot(profile.spectrum.real, profile.spectrum.imag, ".", color="C0", label="mean")
    axes.set(xlabel="real", ylabel="imaginary", xticks=[-1, 0, 1], yticks=[-1, 0, 1], aspect=1)
    if _varies(profile):
        legend_above(axes)


def memory(axes: Axes, profile: Profile) -> None:
    """Each unit's time scale, in order, and how far the tokens move it."""
    order = np.argsort(profile.time_scales)
    if _varies(profile):
        assert profile.multipliers is not None
        radii = np.percentile(np.abs(profile.multipliers), [5, 95], axis=0)
        low, high = time_scales(radii)[:, order].clip(_SHORTEST, _LONGEST)
        axes.vlines(range(len(order)), low, high, color="C1", label="middle 90% of tokens")
        legend_above(axes)
    axes.semilogy(profile.time_scales[order].clip(_SHORTEST, _LONGEST), ".", color="C0")
    axes.set(xlabel="units, from the fastest", ylabel="tokens to fade by a factor of e")
    axes.grid(alpha=0.3)


def frequencies(axes: Axes, profile: Profile) -> None:
    """The spectrum unrolled, which spreads out the modes that crowd the rim."""
    scales = profile.time_scales.clip(_SHORTEST, _LONGEST)
    axes.semilogy(np.angle(profile.spectrum) / (2 * np.pi), scales, ".", color="C0")
    axes.set(xlabel="turns a token", ylabel="time scale, tokens")
    axes.grid(alpha=0.3)


def gain(axes: Axes, profile: Profile) -> None:
    """The power gain on constant input, against the time scale."""
    if profile.dc_gain is None:
        raise ValueError(f"a {profile.cell} has no formula for its gain")
    scales = profile.time_scales.clip(_SHORTEST, _LONGEST)
    axes.axhline(1, color="0.4", linewidth=0.8)
    axes.loglog(scales, profile.dc_gain, ".", color="C0", label="constant input")
    if profile.peak_gain is not None:
        axes.loglog(scales, profile.peak_gain, "+", color="C1", label="at the mode's frequency")
        legend_above(axes, columns=1)
    low, high = axes.get_ylim()
    axes.set(xlabel="time scale, tokens", ylabel="power gain", ylim=(min(low, 0.1), max(high, 10)))
    _plain_decades(axes)


def variance(axes: Axes, profile: Profile) -> None:
    """The states' variance, against the prediction if there is one."""
    measured, predicted = profile.measured_variance, profile.predicted_variance
    if predicted is None:
        axes.plot(np.sort(measured), ".", color="C0")
        axes.set(xlabel="units, from the least", ylabel="measured variance", ylim=(0, None))
        axes.grid(alpha=0.3)
        return
    measured, predicted = (values.clip(1e-12) for values in (measured, predicted))
    ends = np.min([measured, predicted]) / 2, np.max([measured, predicted]) * 2
    axes.loglog(ends, ends, color="0.4", linewidth=0.8)
    axes.loglog(predicted, measured, ".", color="C0")
    axes.set(xlabel="predicted for white input", ylabel="measured", xlim=ends)
    _plain_decades(axes)
    axes.set_ylim(axes.get_xlim())


def controls(axes: Axes, profile: Profile) -> None:
    """Where SAMU's controls fall within their bounds."""
    named: dict[str, Control | None] = {"decay, η": profile.eta, "phase, δ": profile.delta}
    for (name, control), color in zip(named.items(), ("C0", "C1"), strict=True):
        if control is None:
            raise ValueError(f"a {profile.cell} has no controller")
        shares = (control.values.ravel() / (control.bound or 1)).clip(-1, 1)
        counts, edges = np.histogram(shares, bins=41, range=(-1, 1))
        label = f"{name}: {control.use:.0%} used"
        axes.stairs(counts / counts.sum(), edges, color=color, linewidth=1.5, label=label)
    axes.set(xlabel="control / its bound", ylabel="share of tokens", xlim=(-1.02, 1.02))
    legend_above(axes, columns=1)


def legend_above(axes: Axes, columns: int = 2) -> None:
    """Outside the axes, where it can cover no data."""
    axes.legend(
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=columns,
        fontsize="small",
        frameon=False,
        borderaxespad=0,
        columnspacing=1,
        handlelength=1.2,
    )


def _varies(profile: Profile) -> bool:
    return (
        profile.multipliers is not None
        and np.ptp(profile.multipliers - profile.multipliers[0]) != 0
    )


def _plain_decades(axes: Axes) -> None:
    """Within a decade or so, Matplotlib labels the minor ticks too, and they collide."""
    low, high = axes.get_xlim()
    axes.set_xlim(10 ** np.floor(np.log10(low)), 10 ** np.ceil(np.log10(high)))
    axes.tick_params(which="minor", labelbottom=False, labelleft=False)
    axes.grid(alpha=0.3)
