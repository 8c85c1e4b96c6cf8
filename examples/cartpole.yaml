# Balances a pole, with samples from a primary and a spot secondary.
env: CartPole-v1
seed: 1
stop: {episode_return: 475, env_steps: 100000}
checkpoint: {every: 5 iterations}

primary: {instance_type: ml.c5.xlarge, spot: true}
secondary:
  - {instance_type: [ml.c6i.xlarge, ml.c5.xlarge], count: 1, spot: true}
