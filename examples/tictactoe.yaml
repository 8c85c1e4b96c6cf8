# PettingZoo's turn-taking API: the first player learns to beat an untrained second one.
env: pettingzoo.classic.tictactoe_v3:env
requirements: [pettingzoo]
stop: {policy_return: {player_1: 0.9}, env_steps: 100000}
checkpoint: {best_by: policy_return.player_1}

config:
  policies_to_train: [player_1] # Without this, both learn.
