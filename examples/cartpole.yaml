# PPO balances a pole, with samples from a primary and a spot secondary.
algorithm: PPO
env: CartPole-v1
seed: 1
stop: {episode_return: 475, env_steps: 100000}
checkpoint: {every: 5 iterations}
evaluation: {episodes: 16} # The checkpoint that plays best is the one exported.

primary: {instance_type: ml.c5.xlarge, spot: true}
secondary:
  - {instance_type: [ml.c6i.xlarge, ml.c5.xlarge], count: 1, spot: true}

config:
  num_envs_per_env_runner: 16
  train_batch_size_per_learner: 2048
  minibatch_size: 256
  num_epochs: 8
  lr: 1e-3
  lambda_: 0.95
  vf_loss_coeff: 0.01
  vf_clip_param: 1e4
  metrics_num_episodes_for_smoothing: 50
  model_config: {fcnet_hiddens: [64, 64], vf_share_layers: false}
