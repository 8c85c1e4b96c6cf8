# Finds the goal from a 7 by 7 view, with a convolutional network.
env: MiniGrid-Empty-Random-6x6-v0
env_wrappers: [minigrid]
requirements: [minigrid]
seed: 1
stop: {episode_return: 0.95, env_steps: 100000}
