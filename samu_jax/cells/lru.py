"""The Linear Recurrent Unit."""

import dataclasses
from collections.abc import Callable
from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Initializer
from jax import Array, lax

from samu_jax.cells import initializers
from samu_jax.cells.samu import ModalCell
from samu_jax.cells.tracers import Parameters
from samu_jax.ops import backends
from samu_jax.ops.equations import gated
from samu_jax.ops.equations.matmul import matmul


class LRUCell(ModalCell):
    """The LRU (Orvieto et al. 2023): `RTUCell`'s modes with a learned gamma, and a readout.

    ::

        z[t] = exp(-nu + i theta) z[t-1] + gamma (x[t] @ wx1 + i x[t] @ wx2)
        y[t] = Re(z[t] @ (c_real + i c_imaginary)) + d x[t]

    The output is as wide as the input. It has `RTUCell`'s attributes, but `activation_fn`, which
    applies to y, is None by default.

    >>> import jax
    >>> cell, xs = LRUCell(modes=8), jnp.ones((2, 5, 3))
    >>> carry = cell.initialize_carry(None, (2, 3))
    >>> params = cell.init(jax.random.key(0), carry, xs[:, 0])
    >>> cell.apply(params, carry, xs, method="scan")[1].shape
    (2, 5, 3)

    Attributes:
        readout_init: Of `c_real` and `c_imaginary`, each [modes, features].
        skip_init: Of `d`, [features].
    """

    _: dataclasses.KW_ONLY
    gamma: Literal["derived", "learned"] = "learned"
    activation_fn: Callable[[Array], Array] | None = None
    readout_init: Initializer = initializers.readout()
    skip_init: Initializer = nn.initializers.normal(1.0)

    output_sharded_like = "c_real"

    @nn.compact
    def parameters(self, features: int) -> Parameters:
        readout = self.readout_init, (self.modes, features)
        starts: dict[str, tuple] = {
            "c_real": readout,
            "c_imaginary": readout,
            "d": (self.skip_init, (features,)),
        }
        params = {k: self.param(k, *start, self.param_dtype) for k, start in starts.items()}
        return self._mode_parameters(features) | params

    @nn.nowrap
    def equations(
        self,
        params: Parameters,
        carry: Array,
        xs: Array,
        reset: Array | None,
        mask: Array | None,
        gate: Array | None = None,
        gate_bias: Array | None = None,
        **sides: Array,
    ) -> tuple[Array, Array]:
        of_modes = {k: v for k, v in params.items() if k not in ("c_real", "c_imaginary", "d")}
        cell = self._request(of_modes, carry, xs, reset, mask, relu=False)
        carry, states = backends.run(self.implementation, cell)
        readout = [c.astype(states.dtype) for c in (params["c_real"], params["c_imaginary"])]
        if cell.in_pairs:
            ys = jnp.tensordot(states, jnp.stack([readout[0], -readout[1]]), 2)
        elif xs.shape[-2] == 1:  # A step would take longer to join the weights than to multiply.
            ys = jnp.subtract(*map(matmul, jnp.split(states, 2, axis=-1), readout))
        else:
            ys = matmul(states, jnp.vstack([readout[0], -readout[1]]))
        skip = lax.broadcast_to_rank(params["d"].astype(states.dtype), xs.ndim)
        ys += skip * xs.astype(states.dtype)
        return carry, gated(self._activated(ys, mask), gate, gate_bias, mask)
