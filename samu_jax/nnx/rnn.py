"""NNX's `RNN` and `Bidirectional`, on the fast scans and with resets and masks."""

from typing import Any

from flax import nnx
from jax import Array

from samu_jax.cells.base import Carry
from samu_jax.cells.sequences import Tokens, flagged_step, given, run_bidirectional, run_rnn
from samu_jax.nnx.cells import LinearCell


class RNN(nnx.RNN):
    """`nnx.RNN`, with the differences and the further keywords of `samu_jax.RNN`."""

    _SCANNING_CELL = LinearCell

    def __call__(
        self,
        inputs: Array,
        *,
        initial_carry: Carry | None = None,
        seq_lengths: Array | None = None,
        return_carry: bool | None = None,
        time_major: bool | None = None,
        reverse: bool | None = None,
        keep_order: bool | None = None,
        rngs: Any = None,
        reset: Array | None = None,
        mask: Array | None = None,
        selector: Array | None = None,
    ) -> Any:
        return run_rnn(
            self,
            Tokens(inputs, given(selector=selector), reset, mask),
            initial_carry,
            rngs,
            seq_lengths,
            return_carry=return_carry,
            time_major=time_major,
            reverse=reverse,
            keep_order=keep_order,
        )

    def _fresh_carry(self, input_shape: tuple[int, ...], rngs: Any) -> Carry:
        stream = rngs.carry if isinstance(rngs, nnx.Rngs) else rngs or self.rngs
        return self.cell.initialize_carry(input_shape, stream)

    def _step_through(self, carry: Carry, fresh: Carry, tokens: Tokens, axis: int) -> Any:
        def step(cell: nnx.RNNCellBase, carry: Carry, token: Tokens) -> tuple[Carry, Any]:
            return flagged_step(cell, fresh, carry, token)

        # Random streams that are to be broadcast give the same keys at every step.
        shared = nnx.All(nnx.RngState, self.broadcast_rngs)
        own: Any = self.state_axes
        state_axes = nnx.StateAxes({shared: None, **own})
        scan = nnx.scan(
            step,
            in_axes=(state_axes, nnx.Carry, axis),
            out_axes=(nnx.Carry, axis),
            unroll=self.unroll,
        )
        return nnx.split_rngs(splits=1, only=self.broadcast_rngs, squeeze=True)(scan)(
            self.cell, carry, tokens
        )


class Bidirectional(nnx.Bidirectional):
    """`nnx.Bidirectional`, which also takes `reset`, `mask` and `selector`."""

    def __call__(
        self,
        inputs: Array,
        *,
        initial_carry: tuple[Carry, Carry] | None = None,
        rngs: Any = None,
        seq_lengths: Array | None = None,
        return_carry: bool | None = None,
        time_major: bool | None = None,
        reverse: bool | None = None,
        keep_order: bool | None = None,
        reset: Array | None = None,
        mask: Array | None = None,
        selector: Array | None = None,
    ) -> Any:
        """As in Flax, `reverse` and `keep_order` are accepted and have no effect."""
        return run_bidirectional(
            self,
            Tokens(inputs, given(selector=selector), reset, mask),
            initial_carry,
            [{"rngs": rngs or self.rngs}] * 2,
            seq_lengths,
            return_carry=return_carry,
            time_major=time_major,
        )
