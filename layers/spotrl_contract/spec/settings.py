"""The names in `config` that take effect here, by algorithm, with the values that each can take.

RLlib accepts some 280 names, and most belong to its old stack, its offline learning or its own
handling of machines. These are the ones that its source reads on the paths that spotrl runs.
"""

from spotrl_contract.spec.kinds import (
    ACTIVATION,
    AMOUNT,
    ANYTHING,
    BOUNDS,
    CODE,
    CODES,
    COUNT,
    FILTERS,
    INITIALIZER,
    LAYERS,
    MAPPING,
    N_STEP,
    NAMES,
    NUMBER,
    POSITIVE,
    RATE,
    SHARE,
    SOME_LAYERS,
    STEPS,
    SWITCH,
    Kind,
    one_of,
    scheduled,
)

Table = dict[str, Kind]


def _all(kind: Kind, names: str) -> Table:
    return dict.fromkeys(names.split(), kind)


def _initializers(*networks: str) -> Table:
    names = [f"{n}_{part}_initializer" for n in networks for part in ("kernel", "bias")]
    return dict.fromkeys(names, INITIALIZER) | {f"{n}_kwargs": MAPPING.or_null for n in names}


OWN = {"normalize_rewards": SWITCH, "image_channels": one_of("first", "last")}  # Not RLlib's.

_EVENTS = """algorithm_init environment_created episode_created episode_end episode_start
    episode_step sample_end train_result"""
_SHARED = {
    **OWN,
    **_all(CODES, "callbacks callbacks_class"),
    **{f"callbacks_on_{event}": CODES for event in _EVENTS.split()},
    **_all(CODE, """algo_class policy_mapping_fn rl_module _env_to_module_connector _learner_class
        _learner_connector _module_to_env_connector _torch_grad_scaler_class"""),
    **_all(COUNT, """metrics_num_episodes_for_smoothing num_envs_per_env_runner train_batch_size
        train_batch_size_per_learner _train_batch_size_per_learner"""),
    **_all(STEPS, """episode_lookback_horizon min_sample_timesteps_per_iteration
        min_train_timesteps_per_iteration num_env_runners seed"""),
    **_all(SWITCH, """add_default_connectors_to_env_to_module_pipeline
        add_default_connectors_to_learner_pipeline add_default_connectors_to_module_to_env_pipeline
        episodes_to_numpy explore log_gradients never_skip_update normalize_actions
        restart_failed_sub_environments torch_compile_learner torch_skip_nan_gradients
        _validate_config"""),
    **_all(MAPPING, """algorithm_config_overrides_per_module env_config learner_config_dict
        model_config torch_ddp_kwargs _model_config"""),
    **_all(ANYTHING, """torch_compile_learner_dynamo_backend torch_compile_learner_dynamo_mode
        torch_compile_learner_what_to_compile _torch_lr_scheduler_classes"""),
    **_all(one_of("torch"), "framework framework_str"),
    "batch_mode": one_of("truncate_episodes", "complete_episodes"),
    "clip_rewards": POSITIVE | SWITCH,
    "count_steps_by": one_of("env_steps", "agent_steps"),
    "gamma": SHARE,
    "grad_clip": POSITIVE.or_null,
    "grad_clip_by": one_of("value", "norm", "global_norm"),
    "gym_env_vectorize_mode": one_of("sync", "async", "SYNC", "ASYNC"),
    "log_level": one_of("DEBUG", "INFO", "WARN", "WARNING", "ERROR", "CRITICAL"),
    "min_time_s_per_iteration": AMOUNT.or_null,
    "num_cpus_per_env_runner": AMOUNT,
    "observation_filter": one_of("NoFilter", "MeanStdFilter"),
    "policies_to_train": NAMES,
    "rollout_fragment_length": COUNT | one_of("auto"),
}  # fmt: skip
_ON_POLICY = _SHARED | {
    "entropy_coeff": scheduled(AMOUNT, "0.01], [1000000, 0"),
    "lr": RATE,
    "minibatch_size": COUNT.or_null,
    "num_epochs": COUNT,
    "shuffle_batch_per_epoch": SWITCH,
    "vf_loss_coeff": AMOUNT,
}
_CLIPPED = {"clip_param": AMOUNT, "kl_coeff": AMOUNT, "kl_target": AMOUNT, "use_kl_loss": SWITCH}
_VTRACE = _ON_POLICY | {
    **_all(POSITIVE.or_null, "vtrace_clip_pg_rho_threshold vtrace_clip_rho_threshold"),
    **_all(STEPS, "broadcast_interval num_aggregator_actors_per_learner"),
    **_all(COUNT, "max_requests_in_flight_per_aggregator_actor num_gpu_loader_threads"),
    **_all(SWITCH, "_env_runners_only _skip_learners"),
}
_TARGETS = {"target_network_update_freq": AMOUNT, "tau": SHARE}
_REPLAYING = _SHARED | {
    "n_step": N_STEP,
    "num_steps_sampled_before_learning_starts": STEPS,
    "replay_buffer_config": MAPPING,
    "training_intensity": AMOUNT.or_null,
}
_DDPG = _REPLAYING | {
    **_all(LAYERS, "actor_hiddens critic_hiddens"),
    **_all(RATE, "actor_lr critic_lr"),
    **_all(AMOUNT, "action_penalty exploration_noise target_noise target_noise_clip"),
    "clip_critic_targets": BOUNDS.or_null,
    "policy_delay": COUNT,
    "reward_scale": POSITIVE,
    "tau": SHARE,
    "twin_q": SWITCH,
}
SETTINGS: dict[str, Table] = {
    "PPO": _ON_POLICY | _CLIPPED | _all(SHARE, "lambda lambda_") | {
        "use_critic": SWITCH, "vf_clip_param": POSITIVE,
    },
    "APPO": _VTRACE | _CLIPPED | _TARGETS | {"use_circular_buffer": SWITCH} | _all(
        COUNT, "circular_buffer_iterations_per_batch circular_buffer_num_batches simple_queue_size"
    ),
    "IMPALA": _VTRACE | {"learner_queue_size": COUNT},
    "DQN": _REPLAYING | _TARGETS | _all(SWITCH, "double_q dueling") | {
        "burn_in_len": STEPS, "epsilon": scheduled(SHARE, "1], [10000, 0.05"), "lr": RATE,
        "num_atoms": COUNT, "td_error_loss_fn": one_of("huber", "mse"),
        "v_max": NUMBER, "v_min": NUMBER,
    },
    "SAC": _REPLAYING | _TARGETS | _all(RATE, "actor_lr alpha_lr critic_lr") | {
        "initial_alpha": POSITIVE, "target_entropy": NUMBER | one_of("auto"), "twin_q": SWITCH,
    },
    "DDPG": _DDPG,
    "TD3": _DDPG,
}  # fmt: skip

_NETWORK = {
    **_all(ACTIVATION, "conv_activation fcnet_activation head_fcnet_activation"),
    **_initializers("conv", "fcnet"),
    "conv_filters": FILTERS,
    "fcnet_hiddens": SOME_LAYERS,
    "fcnet_use_layernorm": SWITCH,
    "head_fcnet_hiddens": LAYERS,
}
_RECURRENT = _NETWORK | _initializers("lstm") | _all(COUNT, "lstm_cell_size max_seq_len")
_RECURRENT |= {"use_lstm": SWITCH}
_ACTOR_CRITIC = _RECURRENT | _all(SWITCH, "free_log_std head_fcnet_use_layernorm vf_share_layers")
_ACTOR_CRITIC |= {"log_std_clip_param": POSITIVE}
_FUSION = _initializers("fusionnet") | {
    "fusionnet_activation": ACTIVATION,
    "fusionnet_hiddens": LAYERS,
}
_ACTOR_AND_CRITICS = {
    name: _DDPG[name] for name in ("actor_hiddens", "critic_hiddens", "exploration_noise")
}
MODEL_CONFIG: dict[str, Table] = {
    **dict.fromkeys(["PPO", "APPO", "IMPALA"], _ACTOR_CRITIC),
    "DQN": _RECURRENT | _initializers("head_fcnet") | {
        name: SETTINGS["DQN"][name] for name in ("double_q", "dueling", "epsilon")
    },
    "SAC": _NETWORK | _FUSION,
    **dict.fromkeys(["DDPG", "TD3"], _ACTOR_AND_CRITICS),
}  # fmt: skip

_BUFFERS = [f"{a}{p}EpisodeReplayBuffer" for a in ("", "MultiAgent") for p in ("", "Prioritized")]
BUFFER: Table = {
    "type": one_of(*_BUFFERS) | CODE,
    "capacity": COUNT,
    "alpha": AMOUNT,
    "beta": AMOUNT,
}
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
# Or unless it asks for what spotrl does anyway. For any name but these, that is to be off.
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
