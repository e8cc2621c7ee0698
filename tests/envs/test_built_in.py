"""The built-in environments, against the `popgym` package."""

import gymnasium
import jax
import numpy as np
import popgym  # noqa: F401  (It registers its environments.)
import pytest

from samu_jax import envs

POPGYM_NAMES = {
    "repeat_previous": "RepeatPrevious",
    "repeat_first": "RepeatFirst",
    "stateless_cartpole": "PositionOnlyCartPole",
    "noisy_stateless_cartpole": "NoisyPositionOnlyCartPole",
    "stateless_pendulum": "PositionOnlyPendulum",
}
EACH_LEVEL = pytest.mark.parametrize("level", envs.DIFFICULTIES)


def both(name, level):
    theirs = gymnasium.make(f"popgym-{POPGYM_NAMES[name]}{level.title()}-v0").unwrapped
    return envs.ENVIRONMENTS[name][envs.DIFFICULTIES.index(level)](), theirs


@EACH_LEVEL
@pytest.mark.parametrize("name", ["repeat_previous", "repeat_first"])
def test_a_card_game_has_popgyms_deck_rewards_and_ending(name, level):
    ours, theirs = both(name, level)
    theirs.reset(seed=0)
    deck = theirs.deck
    actions = np.random.default_rng(0).integers(4, size=deck.num_cards - 1)

    @jax.jit
    def episode(key):
        state, first = ours.reset(key)
        inputs = jax.random.split(key, len(actions)), actions
        return first, jax.lax.scan(lambda s, x: ours.step(x[0], s, x[1]), state, inputs)[1]

    first, steps = jax.device_get(episode(jax.random.key(1)))
    suits = np.vstack([first, steps.observation]).argmax(axis=1)
    assert sorted(suits) == sorted(deck.suits_idx)

    # Relabel popgym's shuffled cards, so that it deals the same suits.
    deck.suits_idx[deck.idx[::-1]] = suits
    theirs.card = suits[0]
    shown, rewards, terminated, truncated, _ = zip(*map(theirs.step, actions), strict=True)
    np.testing.assert_array_equal(shown, suits[1:])
    np.testing.assert_allclose(steps.reward, rewards, rtol=1e-6)
    np.testing.assert_array_equal(steps.terminated, terminated)
    assert not any(truncated)
    assert ours.time_limit == len(actions)


def test_every_order_of_the_cards_is_as_likely():
    ours, _ = both("repeat_previous", "easy")

    def two_cards(key):
        first_key, second_key = jax.random.split(key)
        state, first = ours.reset(first_key)
        return first[:, None] * ours.step(second_key, state, 0)[1].observation

    pairs = jax.jit(jax.vmap(two_cards))(jax.random.split(jax.random.key(0), 400_000)).mean(0)
    np.testing.assert_allclose(pairs, (13 - np.eye(4)) / (4 * 51), atol=1.5e-3)


@EACH_LEVEL
@pytest.mark.parametrize("name", ["stateless_cartpole", "stateless_pendulum"])
def test_a_control_task_has_popgyms_physics_rewards_and_endings(name, level):
    ours, theirs = both(name, level)
    step, rng, endings = jax.jit(ours.step), np.random.default_rng(0), set()
    key = jax.random.key(0)
    for episode in range(3):
        theirs.reset(seed=episode)
        for age in range(1, 1000):
            state = np.float32(theirs.state)
            if name == "stateless_pendulum":  # The second episode spins it up to its top speed.
                action = np.float32([2 * np.sign(state[1]) if episode else rng.uniform(-2, 2)])
            else:  # The first episode balances. Then the cart runs off, and then the pole falls.
                lean = state @ [0.1, 0.3, 3, 1] + (0, 1, 9)[episode] * 0.3
                action = int(lean > 0)
            new_state, transition = jax.device_get(step(key, state, action))
            observation, reward, terminated, truncated, _ = theirs.step(action)
            np.testing.assert_allclose(new_state, theirs.state, rtol=1e-5, atol=1e-5)
            np.testing.assert_allclose(transition.observation, observation, atol=2e-5)
            assert transition.reward == pytest.approx(reward, abs=1e-6)
            assert (transition.terminated, age == ours.time_limit) == (terminated, truncated)
            if terminated or truncated:
                endings.add("limit" if truncated else "cart" if abs(state[0]) > 2 else "pole")
                break
    assert endings == ({"limit"} if name == "stateless_pendulum" else {"limit", "cart", "pole"})


@pytest.mark.parametrize(
    ("name", "level"),
    [
        ("stateless_pendulum", "easy"),
        ("stateless_cartpole", "easy"),
        *(("noisy_stateless_cartpole", level) for level in envs.DIFFICULTIES),
    ],
)
def test_starts_and_noise_are_distributed_as_in_popgym(name, level):
    ours, theirs = both(name, level)
    action = np.float32([0.5]) if name == "stateless_pendulum" else 1

    def our_start(key):
        state, first = ours.reset(key)
        return state, first, ours.step(jax.random.fold_in(key, 9), state, action)[1].observation

    def their_start(seed):
        first = theirs.reset(seed=seed)[0]
        return np.hstack([theirs.state, first, theirs.step(action)[0]])

    actual = np.hstack(jax.jit(jax.vmap(our_start))(jax.random.split(jax.random.key(0), 4000)))
    expected = np.array([their_start(seed) for seed in range(4000)])
    quantiles = [np.quantile(x, [0.02, 0.25, 0.5, 0.75, 0.98], axis=0) for x in (actual, expected)]
    assert (abs(quantiles[0] - quantiles[1]) < 0.2 * expected.std(axis=0)).all()
    assert ours.time_limit == theirs.max_episode_length
