"""Environment steps a second in `configs/ppo.py`, playing and learning together."""

import statistics
import time

import jax
from timing import print_heading, print_row

from samu_jax import training
from samu_jax.training.rl.learner import PPOLearner

AGENTS = [("samu", "backprop"), ("rglru", "backprop"), ("gru", "backprop"), ("samu", "real_time")]
ROUNDS = 15


def main() -> None:
    runs = {}
    for agent in AGENTS:
        config = training.load_config("ppo")
        config.ppo.rollout = 64
        config.seeds, (config.model.cell, config.credit) = 1, agent
        learner = PPOLearner(config, ROUNDS + 1)
        runs[agent] = learner, learner.update(jax.jit(learner.initial_state)(0), 0)[0]

    # The agents take turns, so that a slow spell of the machine falls on them all.
    seconds: dict[tuple[str, str], list[float]] = {agent: [] for agent in AGENTS}
    for step in range(1, ROUNDS + 1):
        for agent, (learner, state) in runs.items():
            start = time.perf_counter()
            runs[agent] = learner, jax.block_until_ready(learner.update(state, step)[0])
            seconds[agent].append(time.perf_counter() - start)

    print_heading("cell", "credit", "steps a second", "times the GRU's")
    steps = config.env.count * config.ppo.rollout
    speeds = {agent: steps / statistics.median(times) for agent, times in seconds.items()}
    for agent, speed in speeds.items():
        print_row(*agent, f"{speed:,.0f}", f"{speed / speeds['gru', 'backprop']:.2f}")


if __name__ == "__main__":
    main()
