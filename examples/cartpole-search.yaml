# Searches PPO's settings for the pole, for the price of ten whole trainings.
# These take seconds, so here a machine's start costs more than stopping early saves.
algorithm: PPO
env: CartPole-v1
seed: 1
stop: {env_steps: 40960}

search:
  space:
    config.lr: {loguniform: [1e-5, 1e-2]}
    config.num_epochs: {randint: [2, 12]}
    config.minibatch_size: {choice: [128, 512]}
  budget: 10
  parallel: 2
  finalists: 2

primary: {instance_type: ml.c5.xlarge, spot: true}

config:
  num_envs_per_env_runner: 16
  train_batch_size_per_learner: 2048
  lambda_: 0.95
  vf_loss_coeff: 0.01
  vf_clip_param: 1e4
  metrics_num_episodes_for_smoothing: 50
  model_config: {fcnet_hiddens: [64, 64], vf_share_layers: false}
