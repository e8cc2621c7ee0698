"""Gymnasium's environments, against Gymnasium's own `make`, `contains` and `flatten`."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import WrapperSpec
from toy_envs import Simulator, register

from samu_jax import envs
from samu_jax.envs import gymnasium_spaces
from samu_jax.errors import UserError


def started(name, **options):
    batch = envs.make_batch(name, **options)
    return batch, batch.attach(jax.jit(batch.start)(jax.random.split(jax.random.key(0), (1, 2))))


def stepped(batch, episodes):
    return batch.step(episodes, np.zeros((1, 2, 1), np.float32))


def test_every_copy_has_its_wrappers_settings():
    sticky = dict(repeat_action_probability=0.5, repeat_action_duration=3)
    wrapper = WrapperSpec("StickyAction", "gymnasium.wrappers:StickyAction", sticky)
    batch, _ = started(register(Simulator, additional_wrappers=(wrapper,)))
    durations = [x.repeat_action_duration_range for x in batch._simulators.values()]
    assert durations == [(3, 3), (3, 3)]


@pytest.mark.parametrize("inner_limit", [None, 3])
@pytest.mark.parametrize("limit", [None, 2, 7])
def test_our_time_limit_alone_ends_an_episode(limit, inner_limit):
    def entry_point():
        return gymnasium.wrappers.TimeLimit(Simulator(), 3) if inner_limit else Simulator()

    batch, episodes = started(register(entry_point, max_episode_steps=5), time_limit=limit)
    for _ in range((limit or inner_limit or 5) - 1):
        episodes, outcome = stepped(batch, episodes)
        assert not outcome.is_over.any()
    assert stepped(batch, episodes)[1].truncated.all()


def test_the_record_of_actions_follows_the_episodes_and_not_the_limit():
    batch, episodes = started(register(Simulator, kwargs={"length": 5}), time_limit=10**12)
    lengths = []
    for _ in range(7):
        episodes, _ = stepped(batch, episodes)
        lengths.append(episodes.inner["actions"].shape[2])
    assert lengths == [1, 2, 4, 4, 8, 1, 2]


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-0.1, 0.1, (2,), np.float64),
        spaces.Box(1e9 + 1, 1e9 + 500, (), np.float64),
        spaces.Box(0.1, 1e300, (1, 2), np.float64),
        spaces.Box(-0.1, 0.3, (2,), np.float16),
        spaces.Box(-np.inf, np.inf, (2,), np.float16),
        spaces.Box(0, 255, (2,), np.uint8),
        spaces.Box(-3, 2**31 - 1, (2,), np.int32),
        spaces.Box(-np.inf, np.inf, (2,), np.int64),
        spaces.Box(0, 1, (2,), np.bool_),
        spaces.Discrete(3, start=-7),
        spaces.MultiDiscrete([[2, 3], [4, 5]], np.uint8, start=[[1, 0], [9, 200]]),
        spaces.MultiBinary((2, 3)),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("error")
def test_actions_lie_in_the_space_and_reach_its_ends(space):
    actions = gymnasium_spaces.actions_of(space, "")
    if isinstance(space, spaces.Box):
        chosen = np.float32([[-1e6], [-1], [-0.3], [0.9], [1], [1e6]]).repeat(actions.size, axis=1)
    else:
        chosen = np.int32([np.zeros(actions.size), np.ravel(actions.sizes) - 1])
    native = gymnasium_spaces.into_space(space, actions.from_policy(chosen), (len(chosen),), np)
    assert all(space.contains(np.array(action)) for action in native)
    assert np.isfinite(native).all()
    assert (native[:-1] <= native[1:]).all()
    assert (native[0] < native[-1]).all()


def test_observations_are_flattened_as_gymnasium_does():
    pair = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary((2, 2))])
    parts = [
        ("z", spaces.Box(0, 255, (2, 3), np.uint8)),
        ("pair", pair),
        ("dice", spaces.MultiDiscrete([[2, 3]], start=[[4, 0]])),
        ("word", spaces.Text(4)),
    ]
    space = spaces.Dict(parts, seed=0)
    observations = gymnasium_spaces.observations_of(space, "")
    batched = gymnasium.vector.utils.batch_space(space, 3)
    many = batched.sample()
    expected = [spaces.flatten(space, one) for one in gymnasium.vector.utils.iterate(batched, many)]
    np.testing.assert_array_equal(observations.flatten(many, (3,)), expected)
    one = space.sample()
    np.testing.assert_array_equal(observations.flatten(one), spaces.flatten(space, one))


class Mission(spaces.Space):
    pass


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observation_space": spaces.Dict(orders=Mission())}, "hold a Mission"),
        ({"observation_space": spaces.Sequence(spaces.Discrete(2))}, "hold a Sequence"),
        ({"action_space": Mission()}, "actions of .* are Mission"),
        ({"action_space": property(lambda x: spaces.Discrete(x.number + 2))}, "same spaces"),
        ({"observation_space": spaces.Box(-1, 1, (3,))}, r"shape is \(2,\), not \(3,\)"),
        ({"observation_space": spaces.Dict(a=spaces.Discrete(2))}, "not in its space"),
        ({"observation_space": spaces.Discrete(2), "look": lambda _: 2}, "2 is out of range"),
        ({"pay": lambda _: None}, "reward of .* is not one number"),
    ],
)
def test_a_faulty_environment_gets_one_line_and_is_closed(changes, message):
    name = register(type("Faulty", (Simulator,), changes), disable_env_checker=True)
    batch = None
    with pytest.raises(UserError, match=message) as raised:
        batch = envs.make_batch(name)
        keys = jax.random.split(jax.random.key(0), (1, 2))
        stepped(batch, batch.attach(batch.start(keys)))
    assert "\n" not in str(raised.value)
    if batch:
        batch.close()
    assert {x.closings for x in Simulator.made} == {1}


def test_a_failure_to_close_one_copy_leaves_no_other_open():
    class Stuck(Simulator):
        def close(self):
            super().close()
            raise OSError

    batch, _ = started(register(Stuck))
    with pytest.raises(OSError):
        batch.close()
    assert [x.closings for x in Simulator.made] == [1, 1]
