# Try it with `spotrl check`, then `spotrl run`. docs/spec.md lists every key.

algorithm: PPO # Or APPO, IMPALA, DQN, SAC, DDPG, TD3, or module:Class.
env: CartPole-v1 # A Gymnasium id, or module:callable for your own.
# source: ./src # Your code, and its requirements.txt.
# env_config: {}
# requirements: [mujoco, imageio] # Packages that it needs.

stop: # The first one met ends training.
  episode_return: 450
  time: 30m

config: # RLlib's settings.
  lr: 3e-4
  train_batch_size_per_learner: 2048
  num_epochs: 8

# seed: [1, 2, 3] # A list starts a run for each.

primary: # Learns, and samples too.
  instance_type: ml.c5.xlarge
  spot: true
# secondary: # More machines to sample with. Types are tried in order.
#   - {instance_type: [ml.c6i.4xlarge, ml.c5.4xlarge], count: 2}

limits:
  instance_hours: 2 # The run is stopped, with a checkpoint, when it has used these.
