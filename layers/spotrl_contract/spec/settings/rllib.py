"""The keys that only RLlib's engine reads, and what to say of those that neither engine does.

RLlib accepts some 280 names, and most belong to its old stack, its offline learning or its own
handling of machines. These are the ones that its source reads on the paths that spotrl runs.
"""

import functools
import json
from importlib import resources
from typing import Any

from spotrl_contract.spec.settings import algorithms
from spotrl_contract.spec.settings import types as t
from spotrl_contract.spec.settings.algorithms import types_of

Table = dict[str, Any]  # Each key's type.

OWN = "normalize_rewards", "image_channels"  # spotrl's, on both engines.
_ONLY_ARRAYS = "anneal_lr", "held_noise_steps", "stagger_steps"
_ONLY_ARRAYS_PPO = (
    "action_penalty", "final_lambda", "log_std_init", "normalize_values", "policy_init_gain",
)  # fmt: skip


@functools.cache
def known() -> dict[str, Any]:
    """All of RLlib's names, as `python -m spotrl_trainer.engines.rllib.names` prints them."""
    return dict(json.loads(resources.files(__package__).joinpath("rllib.json").read_bytes()))


def arrays_only(algorithm: str | None) -> tuple[str, ...]:
    """The settings that RLlib's engine cannot honour."""
    return (*_ONLY_ARRAYS, *_ONLY_ARRAYS_PPO) if algorithm == "PPO" else _ONLY_ARRAYS


def names(algorithm: str) -> set[str]:
    return {*known()["*"], *known()[algorithm], *SETTINGS[algorithm]}


def _all(annotation: Any, keys: str) -> Table:
    return dict.fromkeys(keys.split(), annotation)


def _from(table: Table, keys: str) -> Table:
    return {key: table[key] for key in keys.split()}


_ARRAYS = {name: types_of(group) for name, group in algorithms.BY_NAME.items()}
_EVENTS = """algorithm_init environment_created episode_created episode_end episode_start
    episode_step sample_end train_result"""
_SHARED = {
    **_all(t.Codes, "callbacks callbacks_class"),
    **{f"callbacks_on_{event}": t.Codes for event in _EVENTS.split()},
    **_all(t.Code, """algo_class policy_mapping_fn rl_module _env_to_module_connector _learner_class
        _learner_connector _module_to_env_connector _torch_grad_scaler_class"""),
    **_all(t.Steps, "episode_lookback_horizon min_train_timesteps_per_iteration"),
    **_all(t.Switch, """add_default_connectors_to_env_to_module_pipeline
        add_default_connectors_to_learner_pipeline add_default_connectors_to_module_to_env_pipeline
        episodes_to_numpy explore log_gradients never_skip_update restart_failed_sub_environments
        torch_compile_learner torch_skip_nan_gradients _validate_config"""),
    **_all(t.Mapping, """algorithm_config_overrides_per_module env_config learner_config_dict
        model_config torch_ddp_kwargs _model_config"""),
    **_all(Any, """torch_compile_learner_dynamo_backend torch_compile_learner_dynamo_mode
        torch_compile_learner_what_to_compile _torch_lr_scheduler_classes"""),
    **_all(t.one_of("torch"), "framework framework_str"),
    "_train_batch_size_per_learner": t.Count,
    "batch_mode": t.one_of("truncate_episodes", "complete_episodes"),
    "count_steps_by": t.one_of("env_steps", "agent_steps"),
    "grad_clip_by": t.one_of("value", "norm", "global_norm"),
    "gym_env_vectorize_mode": t.one_of("sync", "async", "SYNC", "ASYNC"),
    "log_level": t.one_of("DEBUG", "INFO", "WARN", "WARNING", "ERROR", "CRITICAL"),
    "policies_to_train": t.Names,
}  # fmt: skip
_VTRACE = {
    **{k: v for k, v in types_of(algorithms.Settings).items() if k not in _ONLY_ARRAYS},
    **_from(_ARRAYS["PPO"], "entropy_coeff lr minibatch_size num_epochs vf_loss_coeff"),
    **_all(t.Positive | None, "vtrace_clip_pg_rho_threshold vtrace_clip_rho_threshold"),
    **_all(t.Steps, "broadcast_interval num_aggregator_actors_per_learner"),
    **_all(t.Count, "max_requests_in_flight_per_aggregator_actor num_gpu_loader_threads"),
    **_all(t.Switch, "shuffle_batch_per_epoch _env_runners_only _skip_learners"),
}
_ONLY_RLLIB: dict[str, Table] = {
    "PPO": _all(t.Switch, "shuffle_batch_per_epoch use_critic"),
    "APPO": {
        **_VTRACE,
        **_from(_ARRAYS["PPO"], "clip_param kl_coeff kl_target use_kl_loss"),
        **_from(_ARRAYS["DQN"], "target_network_update_freq tau"),
        **_all(t.Count, "circular_buffer_iterations_per_batch circular_buffer_num_batches"),
        "simple_queue_size": t.Count,
        "use_circular_buffer": t.Switch,
    },
    "IMPALA": _VTRACE | {"learner_queue_size": t.Count},
    "DQN": {"burn_in_len": t.Steps, "num_atoms": t.Count, "v_max": t.Number, "v_min": t.Number},
    "SAC": {},
    "DDPG": {},
    "TD3": {},
}
SETTINGS = {name: _ARRAYS.get(name, {}) | _SHARED | own for name, own in _ONLY_RLLIB.items()}

_LSTM = {
    **_all(t.Initializer, "lstm_bias_initializer lstm_kernel_initializer"),
    **_all(t.Mapping | None, "lstm_bias_initializer_kwargs lstm_kernel_initializer_kwargs"),
    **_all(t.Count, "lstm_cell_size max_seq_len"),
    "use_lstm": t.Switch,
}
MODEL_CONFIG: dict[str, Table] = {
    **dict.fromkeys(["PPO", "APPO", "IMPALA"], types_of(algorithms.PPONetwork) | _LSTM),
    "DQN": types_of(algorithms.DQNNetwork)
    | _LSTM
    | _from(_ARRAYS["DQN"], "double_q dueling epsilon"),
    "SAC": types_of(algorithms.SACNetwork),
    **dict.fromkeys(
        ["DDPG", "TD3"], _from(_ARRAYS["DDPG"], "actor_hiddens critic_hiddens exploration_noise")
    ),
}
BUFFER = types_of(algorithms.Buffer)
OLD_BUFFER_NAMES = """batch_length_T batch_size_B no_local_replay_buffer prioritized_replay
    prioritized_replay_alpha prioritized_replay_beta prioritized_replay_eps replay_batch_size
    replay_burn_in replay_mode replay_sequence_length replay_zero_init_states storage_unit
    worker_side_prioritization""".split()  # noqa: SIM905

# A name that is not read is refused, unless it only says how to use machines, or what to log.
RESOURCE_HINTS = (
    r".*(gpu|cpus|resources|num_learners|placement|timeout|restart|failure|in_flight|aggregat"
    r"|eager|tf_session|torch_compile|policy_map_ca|state_server|env_checking).*"
    r"|(create|validate|remote)_.*|compress_observations|simple_optimizer|log_sys_usage"
    r"|store_buffer_in_checkpoints|worker_side_prioritization"
)
# Or unless its value asks for what spotrl does anyway: these values, or off for any other name.
ALREADY_SO: dict[str, tuple[bool, ...]] = {
    **dict.fromkeys(["enable_env_runner_and_connector_v2", "use_critic", "use_gae"], (True,)),
    **dict.fromkeys(["enable_rl_module_and_learner", "synchronize_filters", "vtrace"], (True,)),
    **dict.fromkeys(["update_worker_filter_stats", "use_worker_filter_stats"], (True,)),
    "clip_actions": (True, False),
    "prioritized_replay": (),
}
# What to use in place of a setting without effect. The first pattern that matches counts.
INSTEAD = {
    r"(q_|policy_)?model(_config)?|_rl_module_spec": "use `model_config`",
    r"hiddens|post_fcnet_.*": "use `model_config.head_fcnet_hiddens`",
    r"lstm_use_prev_.*": "add it to the observation, in the environment or a wrapper",
    r"use_gae": "only PPO can do without, and only with `lambda_: 1`",
    r"lr|optimization": "use `actor_lr` and `critic_lr`",
    r"(lr|entropy_coeff)_schedule": "give the schedule as the value of `lr` or `entropy_coeff`",
    r"sgd_minibatch_size": "use `minibatch_size`",
    r"vf_share_layers": "use `model_config.vf_share_layers`, with PPO, APPO or IMPALA",
    r"buffer_size|prioritized_replay.*": "use `type`, `capacity`, `alpha` or `beta` of the buffer",
    r"learning_starts": "use `num_steps_sampled_before_learning_starts`",
    r"exploration_config|noisy|sigma0": "DQN explores by `epsilon`, and TD3 by `exploration_noise`",
    r"min_(iter_time_s|time_s_per_reporting)": "use `min_time_s_per_iteration`",
    r".*_per_reporting|timesteps_per_iteration": "use `min_sample_timesteps_per_iteration`",
    r"metrics_smoothing_episodes": "use `metrics_num_episodes_for_smoothing`",
    r".*offline.*|input.*|output.*|prelearner.*|dataset.*": "spotrl has no offline learning",
    r".*evaluat.*": "use the spec's own `evaluation`",
    r"env|.*_space": "the spec's own `env` decides this",
    r"env_task_fn": "set a curriculum from `callbacks`",
    r"policies": "they follow from `policy_mapping_fn`",
    r"action_mask_key": "the key is always `action_mask`",
    r"render_env|monitor": "use the spec's `record.videos`",
    r"extra_python_environs.*": "use the spec's `environment`",
    r".*timeout.*": "use the spec's `limits.env_timeout`",
    r".*(gpu|cpus|resources|num_learners|placement).*": "the machines decide this",
    r".*(restart|failure|ignore_).*": "spotrl always restarts what fails",
    r"optimizer|opt_type|momentum|decay|adam_epsilon": "the optimiser is torch's usual Adam",
}
