"""The real transition, as a `linear.Recurrence`: each token brings its own decays."""

from typing import NamedTuple

from jax import Array

from samu_jax.ops.xla.linear import pad_time


class Decay(NamedTuple):
    factor: Array

    def apply(self, state: Array) -> Array:
        return self.factor * state

    def transpose(self) -> "Decay":
        return self

    def sensitivity(self, state: Array, cotangent: Array, pulled_back: Array) -> Array:
        return cotangent * state


class Channels(NamedTuple):
    """Real channels, which share no parameters. Tokens are decays, [batch, time, width]."""

    def token_multiplier(self, tokens: Array) -> Decay:
        return Decay(tokens)

    def run_multiplier(self, runs: Array) -> Decay:
        return Decay(runs)

    def total(self, tokens: Array) -> Array:
        return tokens.prod(axis=1)

    def pad(self, tokens: Array, count: int) -> Array:
        return pad_time(tokens, count, 1)

    def gradient(self, tokens: Array, sensitivity: Array) -> tuple["Channels", Array]:
        return self, sensitivity
