# PPO for MuJoCo's tasks. Extend it, and set `env`.
algorithm: PPO
env: Hopper-v5
requirements: [mujoco, imageio]
stop: {env_steps: 1000000}
checkpoint: {every: 10 iterations}
evaluation: {episodes: 8}

config:
  observation_filter: MeanStdFilter
  normalize_rewards: true
  num_envs_per_env_runner: 16
  train_batch_size_per_learner: 4096
  minibatch_size: 256
  num_epochs: 10
  lr: [[0, 1e-3], [1000000, 1e-4]]
  lambda_: 0.95
  clip_param: 0.2
  use_kl_loss: false
  vf_clip_param: 1e8 # RLlib's default stops the critic from learning returns of this size.
  model_config: {fcnet_hiddens: [64, 64], vf_share_layers: false, free_log_std: true}
