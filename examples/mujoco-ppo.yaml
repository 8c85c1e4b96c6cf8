# PPO for MuJoCo's tasks. Extend it, and set `env`.
algorithm: PPO
env: Hopper-v5
requirements: [mujoco, imageio]
stop: {env_steps: 1000000}
