"""The part of the report that shows what one cell remembers."""

import math
from collections.abc import Iterator
from functools import partial
from html import escape

import numpy as np

from samu_jax.analysis import Profile, plots
from samu_jax.training.report.markup import facts, panel


def layer_section(path: str, profile: Profile) -> str:
    panels = (
        panel(title, caption, partial(draw, profile=profile))
        for title, caption, draw in _panels(profile)
    )
    heading = f"<h3><code>{escape(path)}</code> {escape(profile.cell)}</h3>"
    return f'{heading}{facts(_facts(profile))}<div class="panels">{"".join(panels)}</div>'


def _facts(profile: Profile) -> Iterator[tuple[str, str]]:
    def tokens(scale: float) -> str:
        return f"{scale:,.{1 if scale < 100 else 0}f} tokens" if scale < math.inf else "never fades"

    yield "Median time scale", tokens(np.median(profile.time_scales))
    yield "Longest", tokens(profile.time_scales.max())
    if profile.dc_gain is not None:
        yield "Most gain on a constant write", f"{profile.dc_gain.max():,.1f}×"
    measured = f"{profile.measured_variance.mean():.3g}"
    if profile.predicted_variance is None:
        yield "Mean variance", measured
    else:
        predicted = f"{profile.predicted_variance.mean():.3g}"
        yield "Variance, measured / predicted", f"{measured} / {predicted}"
    if profile.eta and profile.delta:
        low, high = np.exp(np.percentile(profile.eta.values, [1, 99]))
        yield "Decay rate steered", f"{low:.2f}× to {high:.2f}×"
        low, high = np.percentile(profile.delta.values, [1, 99])
        yield "Phase steered", f"{low:+z.2f} to {high:+z.2f} rad"


def _panels(profile: Profile) -> Iterator[tuple]:
    if profile.multipliers is None:
        caption = (
            "The eigenvalues of the mean Jacobian. This cell's units mix, so they are only a guide."
        )
    else:
        caption = (
            "What each step multiplies a unit by. Near the rim it lasts; off the axis it turns."
        )
    yield "Spectrum", caption, plots.spectrum
    yield "Time scales", "How long each unit holds on to an input.", plots.memory
    if profile.peak_gain is not None:
        yield "Frequencies", "The rhythm that each mode listens for.", plots.frequencies
    if profile.dc_gain is not None:
        caption = (
            "From a unit's own input, after any projection or input gate, at its mean decay. "
            "Above 1, a constant piles up."
        )
        yield "Gain on slow input", caption, plots.gain
    if profile.predicted_variance is None:
        yield "State variance", "No formula predicts it for this cell.", plots.variance
    else:
        caption = (
            "Above the line, a unit's inputs reinforce each other over time; below, they cancel."
        )
        yield "State variance", caption, plots.variance
    if profile.eta and profile.delta:
        caption = (
            f"The bounds are ±{profile.eta.bound:.2g} for η and ±{profile.delta.bound:.2g} for δ. "
            "Controls that pile up at the ends are held back by them."
        )
        yield "Controller", caption, plots.controls
