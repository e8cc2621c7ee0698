import json
import sys

import chex
import jax
import numpy as np
import pytest
from harness import assert_close, perturbed
from jobs import changed, metrics_of, saved_state, tiny_ppo
from scipy import special, stats

from samu_jax import training
from samu_jax.errors import UserError
from samu_jax.models import CELLS
from samu_jax.models.policies import Categorical, Gaussian
from samu_jax.training.rl import objective
from samu_jax.training.rl.learner import PPOLearner
from samu_jax.training.rl.moments import Moments
from samu_jax.training.rl.player import PolicyState


def thorough(*values):
    return pytest.param(*values, marks=pytest.mark.thorough)


def rollouts(count, **settings):
    """A learner, and its rollouts with the states that they start from, for an untrained agent."""
    learner = PPOLearner(tiny_ppo(**settings), 4)
    state = jax.jit(learner.initial_state)(0)
    state["params"] = perturbed(state["params"])
    state["observations"] = Moments(*(x + 0.5 for x in state["observations"]))
    collect, results = jax.jit(learner.collect), []
    for step in range(count):
        after, rollout = collect(state, 0, step)
        own = jax.tree.map(lambda x: x[0], {k: v for k, v in state.items() if k != "play"})
        results.append((own, jax.tree.map(lambda x: np.array(x[:, 0]), rollout)))
        state = after
    return learner, results


def replayed(learner, state, rollout):
    """The probability ratios, in a shuffled minibatch of everything."""
    ppo_update = learner.ppo_update
    items = rollout.reward.size if ppo_update.agent.real_time else rollout.reward.shape[1]

    @jax.jit
    def ratios(state, rollout, picks):
        carry, past = ppo_update.minibatch(
            ppo_update.advantages(state, rollout)[1], rollout.carries, picks
        )
        policy = ppo_update.agent.apply({"params": state["params"]}, carry, *past[:2])[1]
        return jax.numpy.exp(policy.log_probability(past.action) - past.log_probability)

    return ratios(state, rollout, np.random.default_rng(0).permutation(items))


@pytest.mark.parametrize(
    ("cell", "credit", "environment"),
    [
        ("samu", "backprop", "toy_envs:Clock"),
        thorough("samu", "real_time", "stateless_pendulum"),
        thorough("rglru", "real_time", "toy_envs:Clock"),
        *(thorough(cell, "backprop", "toy_envs:Clock") for cell in CELLS if cell != "samu"),
    ],
)
def test_before_any_update_every_ratio_is_one(cell, credit, environment):
    settings = dict(model__cell=cell, credit=credit, env__name=environment, env__time_limit=3)
    learner, (_, second) = rollouts(2, **settings)
    assert second[1].decisions.reset[:, 0].tolist() == [0, 1, 0, 0, 1, 0, 0, 1]
    np.testing.assert_allclose(replayed(learner, *second), 1, atol=1e-5)


def test_rollouts_continue_from_the_last_carry_and_a_time_limit_is_valued_before_the_reset():
    learner, results = rollouts(3, ppo__rollout=4, env__time_limit=10, env__observation_mask="1,0")
    state = results[0][0]
    joined = jax.tree.map(lambda *parts: np.concatenate(parts), *(r for _, r in results))

    # One unbroken episode, which shows the ages 0 to 10.
    agent = learner.player.agent
    ages = state["observations"].standardize(np.arange(11.0).reshape(1, 11, 1))
    inputs = agent.initialize_carry((1,)), ages, np.arange(11)[None] == 0
    values = jax.jit(agent.apply)({"params": state["params"]}, *inputs)
    values = np.array(values[2][0])
    assert_close(joined.decisions.value[:, 0], np.r_[values[:10], values[:2]])
    assert_close(joined.next_value[:, 0], np.r_[values[1:], values[1:3]])
    assert np.flatnonzero(joined.truncated[:, 0]).tolist() == [9]
    np.testing.assert_allclose(replayed(learner, *results[1]), 1, atol=1e-5)


@pytest.mark.thorough
def test_real_time_credit_reaches_back_past_the_start_of_a_rollout():
    settings = dict(ppo__rollout=4, env__time_limit=10, credit="real_time")
    learner, ((state, first), (_, second)) = rollouts(2, **settings)
    agent, params = learner.player.agent, {"params": state["params"]}
    seen = np.concatenate([first.decisions.observation, second.decisions.observation])
    seen = state["observations"].standardize(seen.swapaxes(0, 1))
    starts = np.concatenate([first.decisions.reset, second.decisions.reset]).T

    def last_value(agent, *inputs):
        gradient = jax.jit(jax.grad(lambda p: agent.apply(p, *inputs)[2][:, -1].sum()))
        return gradient(params)["params"]["cell"]

    bare = agent.clone(real_time=False)
    stored = jax.tree.map(lambda x: x[-1], second.carries)
    assert_close(
        last_value(agent, stored, seen[:, -1:]),
        last_value(bare, bare.initialize_carry((4,)), seen, starts),
    )


@pytest.mark.parametrize(("ending", "target"), [("truncated", 10), ("terminated", 1)])
def test_a_time_limit_bootstraps_an_ending_does_not_and_the_advantage_stops_at_both(ending, target):
    flags = {"terminated": np.zeros(3, bool), "truncated": np.zeros(3, bool)}
    flags[ending][1] = True
    reward, value, next_value = np.float32([[2, 1, 100], [3, 4, 5], [4, 10, 6]])
    advantage = objective.advantages(
        reward, value, next_value, **flags, discount=0.9, gae_lambda=0.5
    )
    first = 2 + 0.9 * 4 - 3 + 0.45 * (target - 4)
    np.testing.assert_allclose(advantage + value, [first + 3, target, 105.4], rtol=1e-6)


def test_the_loss_by_hand_and_on_one_sample():
    settings = training.ppo_config().ppo
    policy = Categorical((np.log(np.float32([[0.75, 0.25], [0.75, 0.25]])),))
    past = objective.Experience(
        None, None, np.int32([[0], [1]]), np.log([0.5, 0.2]), np.float32([3, 1]), np.float32([2, 0])
    )
    # The advantages become 1 and -1. A ratio of 1.5 is clipped; one of 1.25 is not, being worse.
    expected = -(1.2 - 1.25) / 2 + 0.5 * 1 - 0.01 * stats.entropy([0.75, 0.25])
    assert objective.clipped_loss(policy, np.zeros(2), past, settings)[0] == pytest.approx(expected)

    policy, past = jax.tree.map(lambda x: x[:1], (policy, past))
    loss = jax.value_and_grad(lambda p: objective.clipped_loss(p, np.zeros(1), past, settings)[0])
    chex.assert_tree_all_finite(jax.jit(loss)(policy))


def test_the_policies_against_scipy():
    rng = np.random.default_rng(0)
    logits = np.float32([0, 1]), np.float32([2, 0, 1])
    odds = np.outer(*map(special.softmax, logits))
    choices = np.array(Categorical(logits).sample(rng.gumbel(size=(50_000, 5))))
    np.testing.assert_allclose(np.bincount(choices @ [3, 1]) / 50_000, odds.ravel(), atol=0.01)
    assert Categorical(logits).log_probability(np.int32([1, 2])) == pytest.approx(
        np.log(odds[1, 2])
    )
    assert Categorical(logits).entropy() == pytest.approx(stats.entropy(odds.ravel()))

    policy = Gaussian(np.float32([1, -1]), np.log(np.float32([2, 0.25])))
    normal = stats.multivariate_normal([1, -1], [4, 0.0625])
    action = policy.sample(np.float32([1, 2]))
    assert action.tolist() == pytest.approx([3, -0.5])
    assert policy.log_probability(action) == pytest.approx(normal.logpdf(action))
    assert policy.entropy() == pytest.approx(normal.entropy())


def test_running_moments_are_those_of_all_the_values():
    values = np.random.default_rng(0).normal(size=(9, 4, 2)) + np.arange(9)[:, None, None]
    moments = Moments.start((2,)).including(values[:2]).including(values[2:])
    assert_close(moments[1:], (values.mean((0, 1)), values.var((0, 1))))


def test_evaluation_does_not_favour_short_episodes():
    learner = PPOLearner(tiny_ppo(env__name="toy_envs:Lottery", model__cell="none"), 4)
    state = jax.jit(learner.initial_state)(0)
    policy, keys = PolicyState.of(state), jax.random.key(0)[None]
    returns = learner.player.play(policy, keys, 1000, greedy=False)
    assert set(returns.ravel()) == {1, 40}
    assert returns.mean() == pytest.approx(20.5, abs=2)


def test_samu_learns_to_remember_and_eval_agrees(tmp_path):
    config = changed(training.load_config("ppo"), seeds=1, steps=60)
    result = training.train(config, tmp_path)
    assert result["mean_return"] > 0.9  # With no memory, -0.5 is about the best.
    assert json.loads((tmp_path / "result.json").read_text()) == result
    assert metrics_of(tmp_path)[-1]["return"] > 0.9
    assert training.evaluate(tmp_path)["returns"] == result["returns"]
    assert 0.9 < training.evaluate(tmp_path, seed=7)["mean_return"] != result["mean_return"]
    with pytest.raises(UserError, match="--data does not apply"):
        training.evaluate(tmp_path, "A_TEST.ts")


@pytest.mark.thorough
@pytest.mark.parametrize(
    "settings",
    [
        dict(credit="real_time", seeds=2, env__name="repeat_previous", env__time_limit=11),
        dict(model__cell="none", env__name="gymnax:Pendulum-v1", env__time_limit=11),
        dict(model__cell="gru", env__name="gymnasium:CartPole-v1", env__observation_mask="1,0,1,0"),
    ],
    ids=["traces", "gymnax", "gymnasium"],
)
def test_a_resumed_run_is_the_same_to_the_bit(tmp_path, monkeypatch, settings):
    config, update = tiny_ppo(**settings), PPOLearner.update

    def interrupted(self, state, step):
        if step == 3:
            raise KeyboardInterrupt
        return update(self, state, step)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(PPOLearner, "update", interrupted)
        training.train(config, tmp_path / "resumed")
    resumed, whole = tmp_path / "resumed", tmp_path / "whole"
    results = [training.train(config, folder) for folder in (resumed, whole)]
    chex.assert_trees_all_equal(saved_state(resumed, 4), saved_state(whole, 4))
    assert metrics_of(resumed) == metrics_of(whole)
    assert results[0]["returns"] == results[1]["returns"]


@pytest.mark.thorough
def test_a_seed_trains_the_same_alone_and_among_others(tmp_path):
    settings = dict(env__name="stateless_pendulum", env__time_limit=5, steps=2)
    together = training.train(tiny_ppo(seeds=2, **settings), tmp_path / "together")
    alone = training.train(tiny_ppo(seed=1, **settings), tmp_path / "alone")
    first, second = together["returns"]
    assert alone["returns"] == pytest.approx([second], rel=1e-4)
    assert together["return_spread"] == pytest.approx(abs(first - second) / 2**0.5)
    assert alone["parameter_count"] == together["parameter_count"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(env__count=6, ppo__minibatches=4), "minibatches is 4, but must divide the 6 env"),
        (dict(credit="real_time", ppo__minibatches=5), "must divide the 32 steps"),
        (dict(credit="real_time", model__cell="gru"), "not a linear cell"),
        (dict(credit="rtrl"), "'backprop' or 'real_time'"),
        (dict(env__observation_mask="1,0,1"), "observation's 2 entries"),
        (dict(env__observation_mask="0,0"), "show some"),
        (dict(env__difficulty="hard"), "only the built-in environments have a difficulty"),
        (dict(env__name="repeat_first", env__time_limit=52), "runs out of cards after 51 steps"),
        (dict(model__encoder="cnn"), "'dense', 'conv' or like module:Class"),
        (dict(model__encoder="conv"), "Clock shows no image"),
        (dict(model__encoder="conv", env__observation_mask="1,0"), "in its own shape"),
        (dict(model__encoder="os:abort"), "not a subclass of flax.linen.Module"),
        (dict(model__encoder="flax.linen:Dense"), "Dense failed: TypeError.*features"),
        (dict(model__encoder="toy_envs:Pooled"), r"must return \[batch, features\]"),
        (dict(ppo__discount=0.0, ppo__gae_lambda=0.7), "gae_lambda would have no effect"),
        (dict(ppo__minibatches=1, ppo__clip=0.1), "clip would have no effect"),
        (dict(ppo__discount=1.5), "from 0 to 1"),
    ],
)
def test_a_mistake_is_named_before_anything_compiles(tmp_path, caplog, settings, message):
    with jax.log_compiles(), pytest.raises(UserError, match=message):
        training.train(tiny_ppo(**settings), tmp_path / "run")
    assert "Compiling" not in caplog.text
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("setting", ["env__name", "model__encoder"])
def test_nothing_is_imported_from_the_run_folder(tmp_path, monkeypatch, setting):
    run = tmp_path / "downloaded"
    run.mkdir()
    (run / "planted.py").write_text("raise AssertionError")
    (run / "run.json").write_text('{"format_version": 2}')
    config = tiny_ppo(**{setting: "downloaded.planted:Thing"})
    (run / "config.json").write_text(config.to_json())
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UserError, match="lies in the run folder"):
        training.evaluate(run)
    with pytest.raises(UserError, match="lies in the run folder"):
        training.load(run)
    assert "downloaded.planted" not in sys.modules
