# PettingZoo's parallel API. Each player has a policy, and a return, of its own.
env: pettingzoo.classic.rps_v2:parallel_env
env_config: {max_cycles: 10}
requirements: [pettingzoo]
stop: {env_steps: 10000}
export: {checkpoint: latest}
