# PettingZoo's parallel API. Each player has a policy, and a return, of its own.
algorithm: PPO
env: pettingzoo.classic.rps_v2:parallel_env
env_config: {max_cycles: 10}
requirements: [pettingzoo]
stop: {env_steps: 10000}
export: {checkpoint: latest}

config:
  train_batch_size_per_learner: 1000
  minibatch_size: 250
  num_epochs: 4
  lr: 1e-3
  model_config: {fcnet_hiddens: [16]}
