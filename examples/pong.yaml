# PPO on Atari, with the published preprocessing and settings. Set `env` for another game.
algorithm: PPO
defaults: rllib
env: ALE/Pong-v5
env_wrappers: [atari]
requirements: [ale-py, opencv-python-headless]
stop: {episode_return: 18, env_steps: 10000000}
export: {episodes: 5}

primary: {instance_type: ml.g5.xlarge}
secondary: {instance_type: [ml.c6i.2xlarge, ml.c5.2xlarge]}

config:
  clip_rewards: true
  num_envs_per_env_runner: 8
  train_batch_size_per_learner: 1024
  minibatch_size: 256
  num_epochs: 4
  lr: [[0, 2.5e-4], [10000000, 0]]
  lambda_: 0.95
  clip_param: 0.1
  entropy_coeff: 0.01
  vf_loss_coeff: 0.5
  grad_clip: 0.5
  use_kl_loss: false
  model_config: {vf_share_layers: true}
