# SAC swings a pendulum up.
algorithm: SAC
env: Pendulum-v1
seed: 1
stop: {env_steps: 5000}
checkpoint: {every: 5 iterations}
evaluation: {episodes: 10}

config:
  actor_lr: 2e-3
  critic_lr: 2e-3
  alpha_lr: 2e-3
  gamma: 0.98
  tau: 0.02
  train_batch_size_per_learner: 128
  num_steps_sampled_before_learning_starts: 1000
  min_sample_timesteps_per_iteration: 200
  min_time_s_per_iteration: 0
  replay_buffer_config: {type: EpisodeReplayBuffer, capacity: 100000}
  model_config: {fcnet_hiddens: [128, 128], fcnet_activation: relu}
