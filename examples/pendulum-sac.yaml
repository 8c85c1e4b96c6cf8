# SAC swings a pendulum up.
algorithm: SAC
env: Pendulum-v1
seed: 1
stop: {env_steps: 5000}
checkpoint: {every: 5 iterations}
evaluation: {episodes: 10}
