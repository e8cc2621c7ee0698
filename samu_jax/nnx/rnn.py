"""NNX's `RNN` and `Bidirectional`, on the fast scans and with resets and masks."""

from typing import Any

import jax
from flax import nnx
from jax import Array

from samu_jax.cells.base import Carry, keeps_scan
from samu_jax.cells.sequences import Tokens, flagged_step, given, run_over_time, step_shape
from samu_jax.nnx.cells import LinearCell
from samu_jax.ops import arguments


class RNN(nnx.RNN):
    """`nnx.RNN`, with the differences and the further keywords of `samu_jax.RNN`."""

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
        def scan(tokens: Tokens, axis: int) -> tuple[Carry, Any]:
            stream = rngs.carry if isinstance(rngs, nnx.Rngs) else rngs or self.rngs
            fresh = self.cell.initialize_carry(step_shape(tokens, axis), stream)
            carry = fresh if initial_carry is None else initial_carry
            if isinstance(self.cell, LinearCell) and keeps_scan(type(self.cell)):
                inputs, sides, reset, mask = tokens
                return self.cell.scan(carry, inputs, reset=reset, mask=mask, **sides)
            arguments.check_carry(carry, fresh, tokens.inputs.shape)
            return self._step_through(carry, fresh, tokens, axis)

        carry, outputs = run_over_time(
            scan,
            Tokens(inputs, given(selector=selector), reset, mask),
            self.cell.num_feature_axes,
            seq_lengths,
            self.time_major if time_major is None else time_major,
            self.reverse if reverse is None else reverse,
            self.keep_order if keep_order is None else keep_order,
        )
        return_carry = self.return_carry if return_carry is None else return_carry
        return (carry, outputs) if return_carry else outputs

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
        carries, outputs = zip(
            *(
                rnn(
                    inputs,
                    initial_carry=None if initial_carry is None else initial_carry[index],
                    rngs=rngs or self.rngs,
                    seq_lengths=seq_lengths,
                    return_carry=True,
                    time_major=self.time_major if time_major is None else time_major,
                    reverse=bool(index),
                    keep_order=True,
                    **given(reset=reset, mask=mask, selector=selector),
                )
                for index, rnn in enumerate((self.forward_rnn, self.backward_rnn))
            ),
            strict=True,
        )
        merged = jax.tree.map(self.merge_fn, *outputs)
        return_carry = self.return_carry if return_carry is None else return_carry
        return (carries, merged) if return_carry else merged
