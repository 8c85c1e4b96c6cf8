# MuJoCo's Reacher, with an on-demand GPU learner and spot CPU runners.
# Locally: pip install mujoco imageio. On AWS, build both images with reacher.Dockerfile:
#   spotrl image push --stack spotrl --dockerfile examples/reacher.Dockerfile --tag mujoco
#   spotrl image push --stack spotrl --dockerfile examples/reacher.Dockerfile --tag mujoco-gpu --gpu
algorithm: PPO
env: Reacher-v5
seed: 1
stop: {episode_return: -5, env_steps: 2000000}
evaluation: {episodes: 16}

primary: {instance_type: ml.g5.xlarge, spot: false, image: mujoco-gpu}
secondary:
  - {instance_type: [ml.c6i.4xlarge, ml.c5.4xlarge], count: 2, image: mujoco}

config:
  observation_filter: MeanStdFilter
  num_envs_per_env_runner: 8
  train_batch_size_per_learner: 4000
  minibatch_size: 250
  num_epochs: 10
  lr: 5e-4
  gamma: 0.9
  lambda_: 0.95
  vf_clip_param: 1e4
  model_config: {fcnet_hiddens: [64, 64], vf_share_layers: false, free_log_std: true}
