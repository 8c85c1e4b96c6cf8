# DDPG prices tickets, in an environment that comes from a folder of code.
algorithm: DDPG
env: tickets:Tickets
source: ./pricing
seed: 1
stop: {env_steps: 3000}
checkpoint: {every: 2 iterations}
evaluation: {episodes: 30}
record: {info: unsold}
