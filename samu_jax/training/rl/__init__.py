"""The parts of PPO: playing, estimating advantages, and the objective."""
