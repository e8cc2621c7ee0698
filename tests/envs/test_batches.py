"""Restarts, final observations and time limits, in our environments and other libraries'."""

import chex
import gymnasium
import jax
import numpy as np
import pytest

from samu_jax import envs
from samu_jax.errors import UserError


def started(name, count=2, **options):
    batch = envs.make_batch(name, **options)
    keys = jax.random.split(jax.random.key(0), (1, count))
    step = jax.jit(batch.step) if batch.is_pure else batch.step
    return batch, step, batch.attach(jax.jit(batch.start)(keys))


@pytest.mark.parametrize(("name", "ends"), [("Clock", False), ("EndingClock", True)])
def test_an_episode_restarts_in_the_step_that_ends_it(name, ends):
    _, step, episodes = started(f"toy_envs:{name}")
    noise = [episodes.observation[0, :, 1]]
    for age in (1, 2, 3, 1, 2, 3):
        episodes, outcome = jax.device_get(step(episodes, np.zeros((1, 2, 1), np.int32)))
        assert outcome.final_observation[0, 0, 0] == outcome.earned[0, 0] == age
        assert episodes.observation[0, 0, 0] == episodes.age[0, 0] == age % 3
        assert outcome.terminated[0, 0] == (age == 3 and ends)
        assert outcome.truncated[0, 0] == (age == 3 and not ends)
        noise.append(episodes.observation[0, :, 1])
    assert len(np.unique(noise)) == 14


@pytest.mark.parametrize("library", ["gymnasium", "gymnax"])
def test_another_librarys_cartpole_tells_a_fall_from_a_time_limit(library):
    pytest.importorskip(library)
    _, step, episodes = started(f"{library}:CartPole-v1", time_limit=14)
    oracle, endings = gymnasium.make("CartPole-v1").unwrapped, set()
    for _ in range(30):
        before = np.array(episodes.observation[0])
        actions = np.int32([1, before[1, 2] + before[1, 3] > 0])  # Push on; and balance.
        age = np.array(episodes.age[0])
        episodes, outcome = step(episodes, actions.reshape(1, 2, 1))
        for i in range(2):
            oracle.reset()
            oracle.state = before[i]
            observation, _, fell, _, _ = oracle.step(actions[i])
            np.testing.assert_allclose(outcome.final_observation[0, i], observation, atol=1e-5)
            flags = bool(outcome.terminated[0, i]), bool(outcome.truncated[0, i])
            assert flags == (fell, age[i] == 13 and not fell)
            if any(flags):
                endings.add((i, flags))
                assert outcome.earned[0, i] == age[i] + 1
                assert abs(episodes.observation[0, i]).max() <= 0.05
    assert endings == {(0, (True, False)), (1, (False, True))}


@pytest.mark.thorough
def test_every_gymnax_environment_can_be_stepped():
    gymnax = pytest.importorskip("gymnax")
    for name in set(gymnax.registered_envs) - {"MNISTBandit-bsuite"}:  # That one downloads.
        batch = envs.make_batch(f"gymnax:{name}")
        episodes = jax.eval_shape(batch.start, jax.random.split(jax.random.key(0), (1, 2)))
        dtype = np.float32 if isinstance(batch.actions, envs.Box) else np.int32
        after, _ = jax.eval_shape(batch.step, episodes, np.zeros((1, 2, batch.actions.size), dtype))
        chex.assert_trees_all_equal_shapes_and_dtypes(after, episodes)


@pytest.mark.parametrize(
    ("space", "action", "shown"),
    [
        ("Discrete", [2], [0, 0, 1]),
        ("MultiDiscrete", [0, 2], [1, 0, 0, 0, 1]),
        ("MultiBinary", [1, 0], [1, 0]),
        ("Box", [0.5, -7.0], [7.5, -7]),
        ("Box", [-3.0, 7.0], [0, 7]),
    ],
)
def test_gymnasiums_spaces(space, action, shown):
    _, step, episodes = started(f"gymnasium:toy_envs:Echo{space}-v0", 1)
    assert step(episodes, np.array([[action]]))[0].observation.tolist() == [[shown]]


def test_an_episode_that_cannot_be_replayed_starts_anew(caplog):
    name = "gymnasium:toy_envs:EchoUnseeded-v0"
    _, step, episodes = started(name)
    episodes, _ = step(episodes, np.zeros((1, 2, 2)))
    resumed = envs.make_batch(name).attach(episodes)
    assert (episodes.age.tolist(), resumed.age.tolist()) == ([[1, 1]], [[0, 0]])
    assert "2 episodes start anew" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["CartPole-v1"], "not one of repeat_previous.*gymnasium:ID"),
        (["repeat_first", "brutal"], "not one of easy"),
        (["gymnasium:CartPole-v1", "hard"], "only the built-in"),
        (["gymnasium:CartPol-v1"], "Did you mean: `CartPole`"),
        (["gymnasium:toy_envs:EchoTuple-v0"], "actions of EchoTuple-v0 are Tuple"),
        (["no_such_module:Env"], "no_such_module.*PYTHONPATH"),
        (["os:abort"], "not a subclass"),
    ],
)
def test_a_wrong_name_is_explained(arguments, message):
    with pytest.raises(UserError, match=message):
        envs.make_batch(*arguments)


class Walk(envs.Environment):
    """Its state starts as integers. A float reaches the place only on the second step."""

    actions = envs.Box(-1, 1, ())
    time_limit = 9

    def reset(self, key):
        return (0, 0), 0

    def step(self, key, state, action):
        speed, place = state
        return (action, place + speed), envs.Transition(place, 0, False)


def test_a_state_that_starts_as_integers_is_not_rounded():
    batch = envs.PureBatch(Walk())
    episodes, step = batch.start(jax.random.key(0).reshape(1, 1)), jax.jit(batch.step)
    for _ in range(5):
        episodes, _ = step(episodes, np.full((1, 1, 1), 0.5))
    assert episodes.observation.item() == 1.5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"time_limit": 0}, "time_limit is 0"),
        ({"time_limit": None}, "time_limit is None"),
        ({"actions": gymnasium.spaces.Discrete(2)}, "must be a samu_jax.envs.Discrete"),
        ({"reset": lambda self, key: ((0, 0), np.zeros(2))}, "observation's size"),
    ],
)
def test_a_fault_in_your_own_environment_is_named(changes, message):
    with pytest.raises(UserError, match=message):
        envs.PureBatch(type("Faulty", (Walk,), changes)())
