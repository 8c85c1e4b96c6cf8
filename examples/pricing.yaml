# DDPG prices tickets, in an environment that comes from a folder of code.
algorithm: DDPG
env: tickets:Tickets
source: ./pricing
seed: 1
stop: {env_steps: 3000}
checkpoint: {every: 2 iterations}
evaluation: {episodes: 30}
record: {info: unsold}

config:
  reward_scale: 1e-3 # Takings are in the thousands; critics learn best near 1.
  clip_critic_targets: [0, 40]
  action_penalty: 1e-2
  exploration_noise: 0.2
  gamma: 0.9
  tau: 0.02
  actor_hiddens: [64, 64]
  critic_hiddens: [64, 64]
  actor_lr: 5e-4
  critic_lr: 3e-3
  train_batch_size_per_learner: 64
