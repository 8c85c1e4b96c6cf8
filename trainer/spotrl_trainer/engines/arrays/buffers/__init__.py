"""Where sampled steps are kept: a runner's rollout, and the head's replay buffer."""
