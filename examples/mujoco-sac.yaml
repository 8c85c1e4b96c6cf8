# SAC for MuJoCo's tasks, as in its paper. Extend it, and set `env`.
algorithm: SAC
env: HalfCheetah-v5
requirements: [mujoco, imageio]
stop: {env_steps: 1000000}
checkpoint: {every: 10 iterations}
evaluation: {episodes: 4}

config:
  actor_lr: 3e-4
  critic_lr: 3e-4
  alpha_lr: 3e-4
  train_batch_size_per_learner: 256
  num_steps_sampled_before_learning_starts: 10000
  min_sample_timesteps_per_iteration: 1000
  min_time_s_per_iteration: 0
  replay_buffer_config: {type: EpisodeReplayBuffer, capacity: 1000000}
  model_config: {fcnet_hiddens: [256, 256], fcnet_activation: relu}
