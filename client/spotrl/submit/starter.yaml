# Try it with `spotrl check`, then `spotrl run`. docs/spec.md lists every key.

env: CartPole-v1 # A Gymnasium id, or module:callable for your own.
# source: ./src # Your code, and its requirements.txt.
# env_config: {}
# requirements: [mujoco, imageio] # Packages that it needs.

stop: # The first one met ends training.
  episode_return: 450
  time: 30m

# spotrl chooses the algorithm and its settings. What you set here wins.
# algorithm: PPO # Or APPO, IMPALA, DQN, SAC, DDPG, TD3, or module:Class.
# config: {gamma: 0.99}

# seed: [1, 2, 3] # A list starts a run for each.

primary: # Learns, and samples too.
  instance_type: ml.c5.xlarge
  spot: true
# secondary: # More machines to sample with. Types are tried in order.
#   - {instance_type: [ml.c6i.4xlarge, ml.c5.4xlarge], count: 2}

limits:
  instance_hours: 2 # The run is stopped, with a checkpoint, when it has used these.
