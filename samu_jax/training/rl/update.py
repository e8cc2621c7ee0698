"""What one seed's agent learns from a rollout."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from ml_collections import ConfigDict

from samu_jax.cells.base import Carry
from samu_jax.models import Agent
from samu_jax.ops.sharding import split_batch
from samu_jax.training import optimizers
from samu_jax.training.rl import objective
from samu_jax.training.rl.moments import Moments
from samu_jax.training.rl.objective import Experience
from samu_jax.training.rl.player import PolicyState, Rollout
from samu_jax.training.task import Metrics, State


@dataclasses.dataclass(frozen=True)
class PPOUpdate:
    """Rollouts here lead with [time, environments]."""

    agent: Agent
    optimizer: optax.GradientTransformation
    settings: ConfigDict

    def initial_state(self, key: Array, environments: int) -> State:
        policy = PolicyState.start(self.agent, key)
        return policy._asdict() | {
            "optimizer": self.optimizer.init(policy.params),
            "rewards": (Moments.start(()), jnp.zeros(environments)),
        }

    def improve(self, state: State, rollout: Rollout, key: Array) -> tuple[State, Metrics]:
        state, experience = self.advantages(state, rollout)

        def descend(state: State, picks: Array) -> tuple[State, Metrics]:
            minibatch = split_batch(self.minibatch(experience, rollout.carries, picks))
            gradients, metrics = jax.grad(self.loss, has_aux=True)(state["params"], *minibatch)
            state, norms = optimizers.descend(self.optimizer, state, gradients)
            return state, metrics | norms

        time, environments = rollout.reward.shape
        items = time * environments if self.agent.real_time else environments
        keys = jax.random.split(key, self.settings.epochs)
        orders = jax.vmap(lambda key: jax.random.permutation(key, items))(keys)
        state, metrics = lax.scan(
            descend, state, orders.reshape(-1, items // self.settings.minibatches)
        )
        return state, jax.tree.map(jnp.mean, metrics)

    def advantages(self, state: State, rollout: Rollout) -> tuple[State, Experience]:
        """Brings the normalisation up to date, and finds the advantages."""
        observation, reset, action, log_probability, value, allowed = rollout.decisions
        settings = self.settings
        scale, so_far = state["rewards"]
        so_far, sums = objective.discounted_so_far(so_far, rollout.reward, reset, settings.discount)
        scale = scale.including(sums)
        reward = rollout.reward / (scale.root_mean_square if settings.scale_rewards else 1)
        advantage = objective.advantages(
            reward,
            value,
            rollout.next_value,
            rollout.terminated,
            rollout.truncated,
            settings.discount,
            settings.gae_lambda,
        )
        # The replay must see what the agent saw, so the new moments wait for the next rollout.
        seen, moments = state["observations"].standardize(observation), state["observations"]
        experience = Experience(
            seen, reset, action, log_probability, advantage, advantage + value, allowed
        )
        changes = {"observations": moments.including(observation), "rewards": (scale, so_far)}
        return state | changes, experience

    def minibatch(
        self, experience: Experience, carries: Carry, picks: Array
    ) -> tuple[Carry, Experience]:
        """Picks whole rollouts by environment; or with real-time credit, single steps."""
        if self.agent.real_time:
            carry, steps = jax.tree.map(
                lambda x: lax.collapse(x, 0, 2)[picks], (carries, experience)
            )
            return carry, jax.tree.map(lambda x: x[:, None], steps)
        carry = jax.tree.map(lambda x: x[0, picks], carries)
        return carry, jax.tree.map(lambda x: x.swapaxes(0, 1)[picks], experience)

    def loss(self, params: Any, carry: Carry, past: Experience) -> tuple[Array, Metrics]:
        inputs = past.observation, past.reset, past.allowed
        outputs: Any = self.agent.apply({"params": params}, carry, *inputs)
        return objective.clipped_loss(outputs[1], outputs[2], past, self.settings)
