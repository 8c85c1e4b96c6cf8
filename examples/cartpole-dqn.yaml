# DQN balances a pole.
algorithm: DQN
env: CartPole-v1
seed: 1
stop: {env_steps: 48000}
