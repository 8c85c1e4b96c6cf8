# In DeepRacer's shape: the learner has no simulator, and two spot machines drive. Edit
# racer/reward.py to change what the car is paid for. See docs/simulators.md.
algorithm: PPO
env: dm_env_rpc
source: racer
simulator: {command: "python server.py --port {port}", start_within: 1m}
primary: {runners: 0}
secondary: {count: 2, instance_type: [ml.c6i.xlarge, ml.c5.xlarge]}
record: {info: [progress, lap]}
evaluation: {episodes: 4, every: 30s}
stop: {env_steps: 60000}
