# TD3 swings a pendulum up.
algorithm: TD3
env: Pendulum-v1
seed: 1
stop: {env_steps: 10000}
checkpoint: {every: 5 iterations}
evaluation: {episodes: 10}
