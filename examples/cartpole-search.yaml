# Searches around the settings that spotrl chooses, for the price of ten whole trainings.
# These take seconds, so here a machine's start costs more than stopping early saves.
env: CartPole-v1
seed: 1
stop: {env_steps: 20480}
search: {budget: 10, parallel: 2, finalists: 2}
primary: {instance_type: ml.c5.xlarge, spot: true}
