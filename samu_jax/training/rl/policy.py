"""A trained agent, for the user's own loop."""

from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from samu_jax.envs import Discrete, masks
from samu_jax.envs.observations import Shape
from samu_jax.errors import UserError
from samu_jax.training.rl.faults import Faults, is_not_finite
from samu_jax.training.rl.player import Decision, Player, PolicyState

# The cell's arrays, then whether each episode is new. A plain tuple needs no class to be served.
Carry = tuple[Any, ...]


class Policy:
    """Takes an environment's own observations, and gives its own actions.

    Attributes:
        model: The `Agent`, which takes flat, standardised observations.
        params: Its parameters.
    """

    def __init__(self, player: Player, state: PolicyState) -> None:
        """`state` is one seed's. The player's environments may be closed afterwards."""
        self.model, self.params = player.agent, state.params
        self._player, self._state = player, state
        self._needs_mask = player.obeys_masks and player.batch.masks_in_info()
        self._compiled = jax.jit(self._decide)

    def initial_carry(self, count: int | None = None) -> Carry:
        """For a new episode in one environment, or in each of a batch of `count`."""
        batch = () if count is None else (count,)
        return *jax.tree.leaves(self.model.initialize_carry(batch)), jnp.ones(batch, bool)

    def reset(self, carry: Carry, is_new: Any) -> Carry:
        """Forgets the past wherever the next observation is the first of an episode."""
        *cell, was_new = carry
        is_new = jnp.asarray(is_new)
        if (is_new.shape, is_new.dtype) != (was_new.shape, bool):
            raise UserError(
                f"is_new must be booleans of shape {was_new.shape}, not {is_new.dtype} of shape "
                f"{is_new.shape}"
            )
        return *cell, was_new | is_new

    def act(
        self, carry: Carry, observation: Any, key: Array | None = None, action_mask: Any = None
    ) -> tuple[Carry, Any]:
        """Returns the next carry and the action. It is pure, so `jax.jit` and `jax.export` take it.

        Args:
            carry: From `initial_carry`, or the last call.
            observation: As the environment gives it; for a batch, as a vector environment does.
            key: Samples the action. With none, it is the likeliest.
            action_mask: `info["action_mask"]`, if the environment gives its masks there.
        """
        inputs = jax.tree.leaves((carry, observation, key, action_mask))
        xp = jnp if any(isinstance(x, jax.core.Tracer) for x in inputs) else np
        batch, environment = carry[-1].shape, self._player.batch
        try:
            flat = environment.observations.flatten(observation, batch, xp)
        except ValueError as error:
            whose = f"a batch of {batch[0]} of " if batch else ""
            raise UserError(
                f"the observation is not of {whose}{environment.name}, as the carry is: {error}"
            ) from error
        allowed = self._allowed(observation, action_mask, batch, xp)
        carry, decision = self._compiled(self._state, carry, flat, allowed, key)
        if xp is np:
            decision = jax.device_get(decision)
            # A vector environment also asks after an episode's end, when no action may be left.
            Faults(
                observation=is_not_finite(decision.observation),
                mask=not batch and self._player.allows_nothing(decision),
                policy=is_not_finite(decision.log_probability),
            ).raise_first(environment.name)
        action = environment.native_actions(decision.action, xp)
        is_one_number = isinstance(environment.actions, Discrete) and action.shape == ()
        return carry, int(action) if xp is np and is_one_number else xp.asarray(action)

    def _allowed(self, observation: Any, given: Any, batch: Shape, xp: ModuleType) -> Any:
        name = self._player.batch.name
        mask = masks.mask_in(observation) if given is None and self._player.obeys_masks else given
        if mask is None and self._needs_mask:
            raise UserError(f'{name} masks its actions: pass action_mask=info["action_mask"]')
        return None if mask is None else masks.allowed_by(mask, self.model.actions, batch, xp, name)

    def _decide(
        self, state: PolicyState, carry: Carry, flat: Array, allowed: Array | None, key: Any
    ) -> tuple[Carry, Decision]:
        *cell, is_new = carry
        inputs: Any = cell, flat, is_new, allowed
        if not is_new.shape:
            inputs = jax.tree.map(lambda x: x[None], inputs)
        cell, flat, reset, allowed = inputs
        layout = jax.tree.structure(self.model.initialize_carry((1,)))
        noise = self.model.noise(jax.random.key(0) if key is None else key, reset.shape)
        noise = jnp.zeros_like(noise) if key is None else noise
        after, decision = self._player.decide(
            state, jax.tree.unflatten(layout, cell), flat, reset, allowed, noise
        )
        outputs = (*jax.tree.leaves(after), jnp.zeros_like(reset)), decision
        return outputs if is_new.shape else jax.tree.map(lambda x: x[0], outputs)
