"""A spec for each algorithm that trains an iteration in a moment."""

import spotrl

LAYERS = {"model_config": {"fcnet_hiddens": [8]}}
ON_POLICY = LAYERS | {"train_batch_size_per_learner": 48}
STREAMING = ON_POLICY | {
    "rollout_fragment_length": 12,
    "min_time_s_per_iteration": 0,
    "min_sample_timesteps_per_iteration": 400,
}
REPLAYING = {
    "train_batch_size_per_learner": 8,
    "num_steps_sampled_before_learning_starts": 20,
    "min_sample_timesteps_per_iteration": 30,
    "min_time_s_per_iteration": 0,
    "replay_buffer_config": {"capacity": 1000},
}
SETTINGS = {
    "PPO": ON_POLICY | {"minibatch_size": 24, "num_epochs": 2},
    "APPO": STREAMING,
    "IMPALA": STREAMING,
    "DQN": REPLAYING | LAYERS,
    "SAC": REPLAYING | LAYERS,
    "DDPG": REPLAYING
    | {"action_penalty": 0.1, "clip_critic_targets": [-5, 5], "reward_scale": 0.1},
    "TD3": REPLAYING,
}


def spec_for(algorithm, config=(), env="toys:Guess", engine="auto", **env_config):
    return spotrl.validate(
        {
            "algorithm": algorithm,
            "env": env,
            "defaults": "rllib",
            "engine": engine,
            "env_config": env_config,
            "config": SETTINGS[algorithm] | dict(config),
            "stop": {"iterations": 1},
            "export": {"episodes": 6, "probabilities": True},
        }
    )
