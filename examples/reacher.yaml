# MuJoCo's Reacher, with an on-demand GPU learner and spot CPU runners.
# Locally: pip install mujoco imageio. On AWS, build both images with reacher.Dockerfile:
#   spotrl image push --stack spotrl --dockerfile examples/reacher.Dockerfile --tag mujoco
#   spotrl image push --stack spotrl --dockerfile examples/reacher.Dockerfile --tag mujoco-gpu --gpu
env: Reacher-v5
seed: 1
stop: {episode_return: -5, env_steps: 2000000}

primary: {instance_type: ml.g5.xlarge, spot: false, image: mujoco-gpu}
secondary:
  - {instance_type: [ml.c6i.4xlarge, ml.c5.4xlarge], count: 2, image: mujoco}
