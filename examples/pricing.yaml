# DDPG prices tickets, in an environment that comes from a folder of code.
algorithm: DDPG
env: tickets:Tickets
source: ./pricing
seed: 1
stop: {env_steps: 5000}
checkpoint: {every: 5 iterations}
evaluation: {episodes: 100}
record: {info: unsold}

config:
  reward_scale: 1e-3 # Takings are in the thousands; critics learn best near 1.
  action_penalty: 1e-3
  gamma: 1.0
  clip_critic_targets: [0, 30]
  actor_hiddens: [64, 64]
  critic_hiddens: [128, 128]
  actor_lr: 5e-4
  tau: 0.05
  train_batch_size_per_learner: 64
