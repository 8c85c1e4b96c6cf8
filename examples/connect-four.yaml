# One policy learns both seats by playing itself. Its opponents below only measure it.
env: pettingzoo.classic.connect_four_v3:env
requirements: [pettingzoo]
source: ./connect_four
self_play: true
stop: {env_steps: 2000000}
baselines: {greedy: opponents:greedy}
