"""What one token does to a block's lanes, in each recurrence, and its derivatives."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from samu_kernels.backend import CONTINUE, STEEPEST_SQRT, RecurrenceName
from samu_kernels.mosaic import arithmetic
from samu_kernels.mosaic.arithmetic import LOG2_E, Number, conjugate, times, where, zeros_like

_GATE_SHARPNESS = 8.0


class Kind(NamedTuple):
    """What a token is. None stands for a flag that no token has."""

    is_padding: Array | None
    is_reset: Array | None

    def zero_padding(self, value: Number) -> Number:
        return where(self.is_padding, zeros_like(value), value)

    def zero_unless_continuing(self, value: Number) -> Number:
        """It selects, so that a state that is not finite goes no further."""
        flags = [flag for flag in self if flag is not None]
        return where(flags[0] | flags[-1], zeros_like(value), value) if flags else value


class Slopes(NamedTuple):
    """One token's terms of the gradients."""

    inputs: tuple[Number, ...]
    controls: Number = ()
    constants: Number = ()


class Token(NamedTuple):
    kind: Kind
    controls: Number
    multiplier: Number
    write: Number
    slopes: Callable[[Number, Number], Slopes]  # Of the write's gradient, and the state multiplied.

    def advance(self, state: Number) -> Number:
        updated = arithmetic.times_plus(self.multiplier, state, self.write)
        return where(self.kind.is_padding, state, where(self.kind.is_reset, self.write, updated))

    def retreat(self, from_future: Number, d_output: Number) -> tuple[Number, Number]:
        """Returns the gradients of the write and of the state before this token."""
        total = arithmetic.plus(from_future, d_output)
        to_past = times(conjugate(self.multiplier), total)
        to_past = where(self.kind.is_reset, zeros_like(to_past), to_past)
        return self.kind.zero_padding(total), where(self.kind.is_padding, from_future, to_past)


class Recurrence:
    """Made in a kernel, from its lanes' constants. `backend.Scan` lists the rows of the tables."""

    multiplier_inputs: tuple[int, ...] = ()  # Which of the token arrays the multiplier depends on.
    controls = 1
    trained_constants = 0
    replay_registers: int  # What a lane holds for each token between its replay and its gradient.

    def __init__(self, constants: Sequence[Array]) -> None:
        pass

    def token(self, kind: Kind, inputs: Sequence[Any], controls: Number) -> Token:
        raise NotImplementedError


class Samu(Recurrence):
    controls = 4
    trained_constants = 2
    replay_registers = 6

    def __init__(self, constants: Sequence[Array]) -> None:
        self.nu, *turn = constants
        self.turn, self.log2_radius = tuple(turn), self.nu * -LOG2_E

    def token(self, kind: Kind, inputs: Sequence[Any], controls: Number) -> Token:
        code, rate, *shift = controls
        radius = lax.exp2(self.log2_radius * rate)
        multiplier = times((radius,), times(self.base_turn(code), tuple(shift)))

        def slopes(d_write: Number, multiplied: Number) -> Slopes:
            # The backward walk has the inner product already.
            to_past = times(conjugate(multiplier), d_write)
            d_log_radius, d_angle = times(to_past, conjugate(multiplied))
            d_nu = d_log_radius * -rate
            return Slopes((d_write,), (d_nu * self.nu, d_angle), (d_nu, d_angle))

        return Token(kind, controls, multiplier, inputs[0], slopes)

    def base_turn(self, code: Array) -> Number:
        return self.turn


class SamuChunks(Samu):
    """A chunk acts as a token does, with G for exp(eta), D for delta and C theta for theta.

    Its kind is CONTINUE + C - 1, unless it holds a reset or no token.
    """

    def __init__(self, constants: Sequence[Array], length: int, all_full: bool) -> None:
        super().__init__(constants)
        # By squaring, since the product C theta would lose the phase.
        self.all_full, self.powers = all_full, [self.turn]
        while 2 ** len(self.powers) <= length:
            self.powers.append(times(self.powers[-1], self.powers[-1]))

    def base_turn(self, code: Array) -> Number:
        if self.all_full:
            return self.powers[-1]
        turn, further_tokens = self.turn, (code - CONTINUE).astype(jnp.int32)
        for bit, power in enumerate(self.powers[:-1]):
            turn = where(further_tokens & (1 << bit) != 0, times(turn, power), turn)
        return turn


class Real(Recurrence):
    multiplier_inputs = (1,)
    replay_registers = 3

    def token(self, kind: Kind, inputs: Sequence[Any], controls: Number) -> Token:
        def slopes(d_write: Number, multiplied: Number) -> Slopes:
            return Slopes((d_write, times(d_write, multiplied)))

        return Token(kind, controls, inputs[1], inputs[0], slopes)


class Rglru(Recurrence):
    multiplier_inputs = (2,)
    trained_constants = 1
    replay_registers = 8

    def __init__(self, constants: Sequence[Array]) -> None:
        (self.rate,) = constants

    @staticmethod
    def rate_of(a_param: Array) -> Array:
        return _GATE_SHARPNESS * arithmetic.softplus(a_param)

    def token(self, kind: Kind, inputs: Sequence[Any], controls: Number) -> Token:
        (x,), (input_logit,), (a_logit,) = inputs
        input_gate, a_gate = arithmetic.sigmoid(input_logit), arithmetic.sigmoid(a_logit)
        minus_log_a = self.rate * a_gate
        a = lax.exp2(minus_log_a * -LOG2_E)
        variance = arithmetic.one_minus_square(a, minus_log_a)
        # One special function gives the root and its slope. The compiler sees that this sum is
        # not subnormal, and leaves out its test for that.
        inverse_root = lax.rsqrt(abs(variance) + 1e-36)
        (scale,) = where(kind.is_reset, (lax.full_like(a, 1),), (variance * inverse_root,))
        gated = input_gate * x

        def slopes(d_write: Number, multiplied: Number) -> Slopes:
            through_scale = gated * a * jnp.minimum(inverse_root, 2 * STEEPEST_SQRT)
            d_rate = d_write[0] * a * (through_scale - multiplied[0]) * a_gate
            (d_rate,) = kind.zero_unless_continuing((d_rate,))
            d_x = d_write[0] * scale * input_gate
            d_inputs = d_x, d_x * (x - gated), d_rate * (self.rate - minus_log_a)
            return Slopes(tuple(kind.zero_padding((d,)) for d in d_inputs), (), (d_rate,))

        return Token(kind, controls, (a,), (scale * gated,), slopes)


RECURRENCES: dict[RecurrenceName, type[Recurrence]] = {"samu": Samu, "real": Real, "rglru": Rglru}
