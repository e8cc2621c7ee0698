"""Action masks, encoders, and a trained policy in the user's own loop."""

import re
from pathlib import Path

import chex
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from jobs import tiny_ppo
from scipy import special, stats
from toy_envs import Doors, Echo, Simulator, register

from samu_jax import envs
from samu_jax.envs import gymnasium_spaces, masks
from samu_jax.errors import UserError
from samu_jax.models.encoders import ConvEncoder
from samu_jax.training.rl.learner import PPOLearner
from samu_jax.training.tasks import PPO


def stored(name, **settings):
    """A run whose checkpoint holds random numbers, which need no training."""

    def restore(shapes):
        rng = np.random.default_rng(0)
        state = jax.tree.map(lambda x: rng.normal(size=x.shape).astype(x.dtype), shapes)
        moments = state["observations"]
        return state | {"observations": moments._replace(variance=moments.variance**2 + 0.1)}

    config = tiny_ppo(env__name=name, **{"model__cell": "rnn", "env__count": 2} | settings)
    return (task := PPO(config)), restore(task.shapes())


def load_policy(run, seed):
    return run[0].policy(run[1], seed)


def make(name):
    return gymnasium.make(name.rpartition(":")[2])


def test_a_policy_earns_what_evaluation_does(monkeypatch):
    name, seeds = "gymnasium:toy_envs:Doors-v0", []
    run, reset = stored(name, seeds=2, env__observation_mask="0,1"), Doors.reset

    def noted_reset(self, *, seed=None, options=None):
        return reset(self, seed=seeds.append(seed) or seed)

    with monkeypatch.context() as patch:
        patch.setattr(Doors, "reset", noted_reset)
        scores = run[0].evaluate(run[1], episodes=1)
    assert min(scores["returns"]) >= 0  # No shut door was tried.

    returns = []
    for index in range(2):
        policy, env = load_policy(run, index), make(name)
        (observation, info), carry, earned = env.reset(seed=seeds[index]), policy.initial_carry(), 0
        with pytest.raises(UserError, match="pass action_mask="):
            policy.act(carry, observation)
        for _ in range(11):
            carry, action = policy.act(carry, observation, action_mask=info["action_mask"])
            observation, reward, _, _, info = env.step(action)
            earned += reward
        returns.append(earned)
    assert np.mean(returns) == scores["greedy_return"]
    with pytest.raises(UserError, match="from 0 to 1"):
        load_policy(run, 2)


def test_the_docs_loops_and_a_batch_acts_as_each_environment_alone(caplog):
    policy = load_policy(stored("gymnasium:CartPole-v1", model__cell="samu"), 0)
    page = (Path(__file__).parents[2] / "docs/policies.md").read_text()
    act, calls = policy.act, []

    def noted_act(carry, observation):
        calls.append((observation, *act(carry, observation)))
        return calls[-1][1:]

    single, vector, serving = re.findall(r"```py\n(.*?)```", page, re.DOTALL)
    names = dict(policy=policy, gymnasium=gymnasium, np=np, jax=jax)
    exec(single, names)
    policy.act = noted_act
    exec(vector, names)
    policy.act = act
    exec(serving, names)
    fresh = act(policy.initial_carry(8), names["observations"])
    chex.assert_trees_all_close((names["carry"], names["actions"]), fresh, atol=1e-6)

    # An episode's last observation is out of bounds, and the next one begins another episode.
    carry, episodes = policy.initial_carry(), 0
    with jax.log_compiles():
        for observations, carries, actions in calls:
            carry, action = act(carry, observations[0])
            assert action == actions[0]
            np.testing.assert_allclose(carry[0], carries[0][0], atol=1e-4)
            if (abs(observations[0, ::2]) > [2.4, np.radians(12)]).any():
                carry, episodes = policy.initial_carry(), episodes + 1
    assert episodes > 1
    assert "Compiling jit(_decide" not in caplog.text

    with pytest.raises(UserError, match=r"shape is \(8, 4\), not \(4,\)"):
        act(carry, observations)
    with pytest.raises(UserError, match="observation of CartPole-v1 is not finite"):
        act(carry, np.full(4, np.nan))


class Workshop(Simulator):
    action_space = spaces.MultiDiscrete([2, 3], start=[5, -1])
    observation_space = spaces.Dict(
        view=spaces.Box(0, 255, (3, 4, 4), np.uint8),
        tool=spaces.Discrete(3, start=1),
        action_mask=spaces.Tuple([spaces.MultiBinary(2), spaces.MultiBinary(3)]),
    )

    def look(self):
        mask = tuple(self.np_random.permutation(np.arange(n) == 0).astype(np.int8) for n in (2, 3))
        return self.observation_space.sample() | {"action_mask": mask}


def test_an_exported_policy_takes_any_batch_of_dicts_and_obeys_their_masks():
    name = register(Workshop)
    policy = load_policy(stored(name, model__encoder="conv"), 0)
    assert [x.closings for x in Simulator.made] == [1, 1]
    observations = gymnasium.make_vec(name.partition(":")[2], 3).reset(seed=0)[0]
    only_choice = np.stack([x.argmax(axis=1) for x in observations["action_mask"]], axis=1)
    carry, key = policy.initial_carry(3), jax.random.key(0)
    expected = policy.act(carry, observations, key)
    np.testing.assert_array_equal(expected[1], only_choice + Workshop.action_space.start)

    shapes = jax.export.symbolic_args_specs(jax.device_put((carry, observations)), "batch, ...")
    exported = jax.export.export(jax.jit(policy.act))(*shapes, key)
    chex.assert_trees_all_close(exported.call(carry, observations, key), expected, atol=1e-5)


def test_compiled_or_not_a_policys_actions_lie_in_a_float64_box():
    space = spaces.Box(-0.1, 0.1, (8,), np.float64)
    policy = load_policy(stored(register(Echo, kwargs={"space": space})), 0)
    for act in policy.act, jax.jit(policy.act):
        action = np.asarray(act(policy.initial_carry(), np.zeros(8))[1])
        assert space.contains(action)
        assert abs(action).max() == pytest.approx(0.1)


def test_the_loss_is_that_of_the_masked_distribution_through_an_outside_encoder():
    settings = dict(model__encoder="toy_envs:Rows", model__cell="none", ppo__minibatches=1)
    learner = PPOLearner(tiny_ppo(env__name="toy_envs:Gates", **settings), 4)
    state = jax.jit(learner.initial_state)(0)
    before = np.array(state["params"]["features"]["rows"]["kernel"])
    state, metrics = jax.device_get(learner.update(state, 0))
    metrics = learner.summarize(metrics, 0)
    assert metrics["return"] >= 0  # No shut gate was tried.
    assert metrics["entropy"] == pytest.approx(np.log(2), abs=1e-3)
    assert metrics["kl"] == pytest.approx(0, abs=1e-6)
    assert (abs(state["params"]["features"]["rows"]["kernel"] - before) > 0).all()


def test_a_masked_distribution_against_scipy():
    run, allowed = stored("toy_envs:Gates"), np.array([True, False, True, True])
    policy = load_policy(run, 0)
    inputs = policy.model.initialize_carry((1,)), np.ones((1, 1, 10), np.float32), None
    apply = jax.jit(lambda mask: policy.model.apply({"params": policy.params}, *inputs, mask)[1])
    logits = np.ravel(apply(np.ones((1, 1, 4), bool)).logits)
    masked, odds = apply(allowed[None, None]), special.softmax(logits[allowed])
    entropy, last = jax.jit(lambda x: (x.entropy(), x.log_probability(jnp.int32([[[3]]]))))(masked)
    assert (entropy.item(), last.item()) == pytest.approx((stats.entropy(odds), np.log(odds[2])))


@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (spaces.Discrete(3, start=4), np.int8([1, 0, 1])),
        (spaces.MultiDiscrete([2, 3]), (np.int8([0, 1]), np.int8([1, 0, 1]))),
        (spaces.MultiBinary(3), np.int8([2, 0, 1])),
    ],
)
def test_a_mask_allows_what_gymnasium_samples_under_it(space, mask):
    space.seed(0)
    drawn = np.array([np.ravel(space.sample(mask) - getattr(space, "start", 0)) for _ in range(50)])
    actions = gymnasium_spaces.actions_of(space, "")
    allowed = masks.allowed_by(mask, actions, (), np, "")
    options = [set(np.flatnonzero(x)) for x in actions.by_choice(allowed)]
    assert options == [set(column) for column in drawn.T]

    class Masked(Simulator):
        def reset(self, **options):
            return super().reset(**options)[0], {"action_mask": mask}

    info = gymnasium.vector.SyncVectorEnv([Masked] * 2).reset()[1]
    rows = masks.allowed_by(info["action_mask"], actions, (2,), np, "")
    np.testing.assert_array_equal(rows, [allowed] * 2)


@pytest.mark.parametrize(
    ("shape", "channels", "pixels"),
    [
        ((10, 5), 1, 50),
        ((84, 84, 3), 3, 11 * 11),
        ((4, 84, 84), 4, 11 * 11),
        ((2, 20, 40, 3), 6, 10 * 10),
    ],
)
def test_the_convolutions_find_the_channels(shape, channels, pixels):
    observation = {"view": np.zeros((1, *shape), np.float32), "speed": np.zeros((1, 2), np.float32)}
    output, variables = jax.eval_shape(
        ConvEncoder().init_with_output, jax.random.key(0), observation
    )
    assert variables["params"]["Conv_0"]["kernel"].shape == (3, 3, channels, 16)
    assert output.shape == (1, 32 * pixels + 2)


def test_a_policy_gets_gymnaxs_discrete_observations_one_hot():
    gymnax = pytest.importorskip("gymnax")
    name = next(name for name in gymnax.registered_envs if "FrozenLake" in name)
    flat = envs.make_batch(f"gymnax:{name}").observations.flatten(2)
    assert np.flatnonzero(flat).tolist() == [2]
