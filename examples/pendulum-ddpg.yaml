# DDPG swings a pendulum up, with its default settings.
algorithm: DDPG
env: Pendulum-v1
seed: 1
stop: {env_steps: 10000}
checkpoint: {every: 5 iterations}
evaluation: {episodes: 10}
