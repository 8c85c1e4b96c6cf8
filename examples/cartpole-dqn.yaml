# DQN balances a pole.
algorithm: DQN
env: CartPole-v1
seed: 1
stop: {env_steps: 30000}
checkpoint: {every: 2 iterations}
evaluation: {episodes: 32}

config:
  observation_filter: MeanStdFilter
  num_envs_per_env_runner: 8
  rollout_fragment_length: 8
  train_batch_size_per_learner: 64
  training_intensity: 8 # Samples trained on for each one played: an update every 8 steps.
  n_step: 5
  td_error_loss_fn: mse
  lr: [[0, 1e-3], [20000, 1e-4]] # Without the decay, a good policy soon falls apart again.
  epsilon: [[0, 1], [8000, 0.04]]
  target_network_update_freq: 256
  model_config: {fcnet_hiddens: [128, 128], fcnet_activation: relu}
