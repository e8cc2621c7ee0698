"""A recurrent actor-critic."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from samu_jax.cells import RNN
from samu_jax.cells.base import Carry
from samu_jax.envs.base import Actions, Discrete
from samu_jax.models import products
from samu_jax.models.encoders import Encoder
from samu_jax.models.policies import Categorical, Distribution, Gaussian
from samu_jax.models.registry import CellSpec

_NEARLY_UNIFORM = nn.initializers.variance_scaling(1e-4, "fan_in", "normal")
_START = 8  # About what a rare event becomes when it is standardised. At 1 it is learnt late.
_MASKED_LOGIT = -1e30  # Its probability is exactly 0. With -inf, the entropy would be NaN.


class Agent(nn.Module):
    """An observation MLP, the cell, and a policy head and a value head.

    SAMU writes the MLP's output, and its controller reads the observation itself. With an
    `encoder` ahead of the MLP, the observation may be large, so it too reads the MLP's output.
    With `sees_starts`, both also get `reset` as one more input.
    """

    spec: CellSpec
    actions: Actions
    observation_size: int
    width: int
    real_time: bool = False
    encoder: Encoder | None = None
    sees_starts: bool = True

    @nn.nowrap
    def initialize_carry(self, batch: tuple[int, ...]) -> Carry:
        features = self.spec.input_size or self.width
        return self._cell().initialize_carry(jax.random.key(0), (*batch, features))

    @nn.nowrap
    def initial_params(self, key: Array) -> Any:
        agent = self.clone(spec=self.spec.for_init(), real_time=False)
        example = agent.initialize_carry((1,)), jnp.zeros((1, 1, self.observation_size))
        return nn.unbox(agent.init(key, *example)["params"])

    @nn.nowrap
    def noise(self, key: Array, batch: tuple[int, ...]) -> Array:
        """What the policy's `sample` takes."""
        if isinstance(self.actions, Discrete):
            return jax.random.gumbel(key, (*batch, self.actions.options))
        return jax.random.normal(key, (*batch, self.actions.size))

    @nn.compact
    def __call__(
        self,
        carry: Carry,
        observations: Float[Array, "batch time observation"],
        reset: Bool[Array, "batch time"] | None = None,
        allowed: Bool[Array, "batch time options"] | None = None,
    ) -> tuple[Carry, Distribution, Float[Array, "batch time"]]:
        def layer(x: Array, name: str) -> Array:
            return jnp.tanh(products.dense(self.width, self.spec.dtype, name)(x))

        seen = self.encoder(observations) if self.encoder else observations
        if self.sees_starts:  # A fresh state alone doesn't tell a linear cell's gates or writes.
            starts = jnp.zeros(seen.shape[:-1], bool) if reset is None else reset
            seen = jnp.concatenate([seen, _START * starts[..., None].astype(seen.dtype)], axis=-1)
        x = layer(seen, "encoder")
        if self.spec.input_size:
            x = products.dense(self.spec.input_size, self.spec.dtype, "to_cell")(x)
        carry, y = RNN(self._cell("cell"), return_carry=True)(
            x,
            initial_carry=carry,
            reset=reset,
            selector=seen if self.spec.takes_selector and not self.encoder else None,
        )
        value = nn.Dense(1, dtype=jnp.float32, name="value")(layer(y, "critic"))
        return carry, self._policy(layer(y, "actor"), allowed), value[..., 0]

    def _policy(self, x: Array, allowed: Array | None) -> Distribution:
        def head(size: int) -> Array:
            return nn.Dense(size, dtype=jnp.float32, kernel_init=_NEARLY_UNIFORM, name="policy")(x)

        if isinstance(self.actions, Discrete):
            logits = head(self.actions.options)
            if allowed is not None:
                logits = jnp.where(allowed, logits, _MASKED_LOGIT)
            return Categorical(self.actions.by_choice(logits))
        mean = head(self.actions.size)
        log_scale = self.param("log_scale", nn.initializers.zeros, (self.actions.size,))
        return Gaussian(mean, jnp.broadcast_to(log_scale, mean.shape))

    @nn.nowrap
    def _cell(self, name: str | None = None) -> nn.RNNCellBase:
        if self.real_time:
            selector = None if self.encoder else self.observation_size + self.sees_starts
            return self.spec.build_real_time(name, selector)
        return self.spec.build(name)
