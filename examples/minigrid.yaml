# PPO finds the goal from a 7 by 7 view, with a convolutional network.
algorithm: PPO
env: MiniGrid-Empty-Random-6x6-v0
env_wrappers: [minigrid]
requirements: [minigrid]
seed: 1
stop: {episode_return: 0.95, env_steps: 100000}
evaluation: {episodes: 16}

config:
  observation_filter: MeanStdFilter
  num_envs_per_env_runner: 16
  train_batch_size_per_learner: 2048
  minibatch_size: 256
  num_epochs: 4
  lr: 1e-3
  gamma: 0.95
  lambda_: 0.95
  entropy_coeff: 0.01
  use_kl_loss: false
  model_config: {vf_share_layers: true}
