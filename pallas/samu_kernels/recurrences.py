"""What one token does to a block's lanes, in each recurrence, and its derivatives."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jax import Array

from samu_kernels import arithmetic
from samu_kernels.arithmetic import LOG2_E, Number, conjugate, times, where, zeros_like
from samu_kernels.backend import RecurrenceName

_GATE_SHARPNESS = 8.0
_STEEPEST_SQRT = 1000.0  # The bound on the slope of RG-LRU's square root.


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
    multiplier: Number
    write: Number
    # Takes the write's gradient, and the state that the multiplier was applied to.
    slopes: Callable[[Number, Number], Slopes] | None = None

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

    multiplier_inputs: tuple[int, ...] = ()  # Which of a token's inputs its multiplier depends on
    trained_constants = 0

    def __init__(self, constants: Sequence[Array]) -> None:
        pass

    def token(self, kind: Kind, inputs: Sequence[Any], controls: Number) -> Token:
        raise NotImplementedError


class Samu(Recurrence):
    trained_constants = 2

    def __init__(self, constants: Sequence[Array]) -> None:
        self.nu, *turn = constants[:3]
        self.turn, self.log2_radius = tuple(turn), self.nu * -LOG2_E

    def token(self, kind: Kind, inputs: Sequence[Any], controls: Number) -> Token:
        _, rate, *shift = controls
        radius = arithmetic.exp2(self.log2_radius * rate)
        multiplier = times((radius,), times(self.turn, tuple(shift)))

        def slopes(d_write: Number, multiplied: Number) -> Slopes:
            # The backward walk has the inner product already.
            to_past = times(conjugate(multiplier), d_write)
            d_log_radius, d_angle = times(to_past, conjugate(multiplied))
            d_nu = d_log_radius * -rate
            return Slopes((d_write,), (d_nu * self.nu, d_angle), (d_nu, d_angle))

        return Token(kind, multiplier, inputs[0], slopes)


class Given(Recurrence):
    """Each token brings its write and its multiplier. Only real ones are ever differentiated."""

    multiplier_inputs = (1,)

    def token(self, kind: Kind, inputs: Sequence[Any], controls: Number) -> Token:
        def slopes(d_write: Number, multiplied: Number) -> Slopes:
            return Slopes((d_write, times(d_write, multiplied)))

        return Token(kind, inputs[1], inputs[0], slopes)


class Rglru(Recurrence):
    multiplier_inputs = (2,)
    trained_constants = 1

    def __init__(self, constants: Sequence[Array]) -> None:
        self.rate = constants[0]

    @staticmethod
    def rate_of(a_param: Array) -> Array:
        return _GATE_SHARPNESS * arithmetic.softplus(a_param)

    def token(self, kind: Kind, inputs: Sequence[Any], controls: Number) -> Token:
        (x,), (input_logit,), (a_logit,) = inputs
        input_gate, a_gate = arithmetic.sigmoid(input_logit), arithmetic.sigmoid(a_logit)
        minus_log_a = self.rate * a_gate
        a = arithmetic.exp2(minus_log_a * -LOG2_E)
        variance = arithmetic.one_minus_square(a, minus_log_a)
        # One special function gives the root and its slope. The compiler sees that this sum is
        # not subnormal, and leaves out its test for that.
        inverse_root = arithmetic.rsqrt(abs(variance) + 1e-36)
        (scale,) = where(kind.is_reset, (arithmetic.full_like(a, 1),), (variance * inverse_root,))
        gated = input_gate * x

        def slopes(d_write: Number, multiplied: Number) -> Slopes:
            through_scale = gated * a * arithmetic.minimum(inverse_root, 2 * _STEEPEST_SQRT)
            d_rate = d_write[0] * a * (through_scale - multiplied[0]) * a_gate
            (d_rate,) = kind.zero_unless_continuing((d_rate,))
            d_x = d_write[0] * scale * input_gate
            d_inputs = d_x, d_x * (x - gated), d_rate * (self.rate - minus_log_a)
            return Slopes(tuple(kind.zero_padding((d,)) for d in d_inputs), (), (d_rate,))

        return Token(kind, (a,), (scale * gated,), slopes)


class Mingru(Recurrence):
    multiplier_inputs = (0,)

    def token(self, kind: Kind, inputs: Sequence[Any], controls: Number) -> Token:
        (logit,), (candidate,) = inputs
        share = arithmetic.sigmoid(logit)
        kept = 1 - share

        def slopes(d_write: Number, multiplied: Number) -> Slopes:
            d_candidate = d_write[0] * share
            d_inputs = d_candidate * kept * (candidate - multiplied[0]), d_candidate
            return Slopes(tuple(kind.zero_padding((d,)) for d in d_inputs))

        return Token(kind, (kept,), (share * candidate,), slopes)


RECURRENCES: dict[RecurrenceName, type[Recurrence]] = {
    "samu": Samu,
    "real": Given,
    "rglru": Rglru,
    "mingru": Mingru,
    "chunks": Given,
}
