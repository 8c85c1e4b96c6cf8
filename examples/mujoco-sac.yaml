# SAC for MuJoCo's tasks. Extend it, and set `env`.
algorithm: SAC
env: HalfCheetah-v5
requirements: [mujoco, imageio]
stop: {env_steps: 1000000}
