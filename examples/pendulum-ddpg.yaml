# DDPG swings a pendulum up.
algorithm: DDPG
env: Pendulum-v1
seed: 1
stop: {env_steps: 10000}
checkpoint: {every: 5 iterations}
evaluation: {episodes: 10}
