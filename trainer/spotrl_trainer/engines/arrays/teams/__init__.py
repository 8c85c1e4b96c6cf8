"""PPO for several agents: a policy each, shared ones, or one that plays itself."""
