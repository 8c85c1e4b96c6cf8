# DQN balances a pole. Its policy comes and goes, so the checkpoint that plays best is exported.
algorithm: DQN
env: CartPole-v1
seed: 1
stop: {env_steps: 48000}
checkpoint: {every: 2 iterations}
evaluation: {episodes: 16}

config:
  num_envs_per_env_runner: 16
  train_batch_size_per_learner: 64
  training_intensity: 8 # Samples trained on for each one played: an update every 8 steps.
  n_step: [1, 4] # Drawn anew for each sample. A fixed one never learns an episode's last steps.
  td_error_loss_fn: mse
  lr: 6e-3
  epsilon: [[0, 1], [8000, 0.35]]
  target_network_update_freq: 256
  model_config: {fcnet_hiddens: [128, 128], fcnet_activation: relu, head_fcnet_hiddens: []}
