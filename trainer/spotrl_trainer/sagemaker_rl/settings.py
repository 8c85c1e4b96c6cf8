"""RLlib's settings of Ray 0.8 to 1.6, as today's."""

import inspect
from typing import Any

from spotrl_contract.spec.overrides import merge
from spotrl_contract.spec.schema.model import ALGORITHMS
from spotrl_contract.spec.settings import rllib
from spotrl_trainer.errors import UserError
from spotrl_trainer.sagemaker_rl.script import CUSTOM_MODEL

_RENAMED = {
    "lambda": "lambda_",
    "num_sgd_iter": "num_epochs",
    "sgd_minibatch_size": "minibatch_size",
    "train_batch_size": "train_batch_size_per_learner",
    "sample_batch_size": "rollout_fragment_length",
    "num_envs_per_worker": "num_envs_per_env_runner",
    "num_cpus_per_worker": "num_cpus_per_env_runner",
    "timesteps_per_iteration": "min_sample_timesteps_per_iteration",
    "min_iter_time_s": "min_time_s_per_iteration",
    "metrics_smoothing_episodes": "metrics_num_episodes_for_smoothing",
    "learning_starts": "num_steps_sampled_before_learning_starts",
    "buffer_size": "replay_buffer_config.capacity",
    "grad_norm_clipping": "grad_clip",
    "lr_schedule": "lr",
    "entropy_coeff_schedule": "entropy_coeff",
    "vf_share_layers": "model_config.vf_share_layers",
    "hiddens": "model_config.head_fcnet_hiddens",
    "model.post_fcnet_hiddens": "model_config.head_fcnet_hiddens",
    "model.post_fcnet_activation": "model_config.head_fcnet_activation",
    "multiagent.policy_mapping_fn": "policy_mapping_fn",
    "multiagent.policies_to_train": "policies_to_train",
    "optimization.actor_learning_rate": "actor_lr",
    "optimization.critic_learning_rate": "critic_lr",
    "optimization.entropy_learning_rate": "alpha_lr",
    "exploration_config.stddev": "exploration_noise",
    **{
        f"model.{name}": f"model_config.{name}"
        for name in (
            "fcnet_hiddens", "fcnet_activation", "conv_filters", "conv_activation", "free_log_std",
            "vf_share_layers", "use_lstm", "max_seq_len", "lstm_cell_size",
        )
    },
}  # fmt: skip
_GROUPS = ("model", "multiagent", "optimization", "exploration_config", "evaluation_config")
_EPSILON = {
    "exploration_config.initial_epsilon": "first",
    "exploration_config.final_epsilon": "last",
    "exploration_config.epsilon_timesteps": "steps",
    "exploration_final_eps": "last",
    "exploration_fraction": "share",
    "schedule_max_timesteps": "span",
}
_HANDLED = {
    "num_workers": "num_env_runners: one for each core of the machines",
    "num_gpus": "a learner for each of the primary's GPUs",
    "horizon": "a time limit on the environment",
    "monitor": "record.videos, which is on by default",
    "ignore_worker_failures": "no effect: environments are always restarted",
    "callbacks": "no effect: see `record.info`, or name today's kind in the spec's `config`",
    "multiagent.policies": "follows from policy_mapping_fn",
}
_NO_EFFECT = """
    Q_model _use_trajectory_view_api actor_hidden_activation after_init batch_norm
    beta_annealing_fraction collect_metrics_timeout compress_observations critic_hidden_activation
    custom_eval_function custom_resources_per_worker eager eager_tracing evaluation_num_workers
    exploration_final_scale exploration_gaussian_sigma exploration_noise_type
    exploration_ou_noise_scale exploration_ou_sigma exploration_ou_theta exploration_should_anneal
    extra_python_environs_for_driver extra_python_environs_for_worker
    final_prioritized_replay_beta huber_threshold input input_evaluation l2_reg learner_queue_size
    local_tf_session_args log_level log_sys_usage logger_config
    max_sample_requests_in_flight_per_worker memory memory_per_worker minibatch_buffer_size
    no_done_at_end no_eager_on_workers num_cpus_for_driver num_data_loader_buffers
    num_gpus_per_worker object_store_memory object_store_memory_per_worker optimizer
    parameter_noise per_worker_exploration policy_model preprocessor_pref prioritized_replay
    prioritized_replay_alpha prioritized_replay_beta prioritized_replay_beta_annealing_timesteps
    prioritized_replay_eps pure_exploration_steps record_env remote_env_batch_wait_ms
    remote_worker_envs render_env sample_async shuffle_sequences simple_optimizer
    smooth_target_policy soft_horizon soft_q softmax_temp synchronize_filters tf_session_args
    use_huber use_state_preprocessor worker_side_prioritization
""".split()  # noqa: SIM905
# Settings that changed what was learnt and have no equivalent, each with its old default.
_LOST = {
    **dict.fromkeys(["actor_hidden_activation", "critic_hidden_activation"], "relu"),
    **dict.fromkeys(["batch_norm", "no_done_at_end", "parameter_noise", "soft_horizon"], False),
    **dict.fromkeys(["soft_q", "use_huber", "use_state_preprocessor"], False),
    "model.use_attention": False,
    **dict.fromkeys(["model.lstm_use_prev_action", "model.lstm_use_prev_reward"], False),
    **dict.fromkeys(["model.lstm_use_prev_action_reward", "model.no_final_linear"], False),
    **dict.fromkeys(["Q_model", "policy_model"]),
    "input": "sampler",
    "prioritized_replay_alpha": 0.6,
    "prioritized_replay_beta": 0.4,
}
_CUSTOM = ("model.custom_model", "model.custom_preprocessor", "model.custom_action_dist")


def refuse_lost(old: dict[str, Any]) -> None:
    flat = _flattened(old)
    for name, usual in _LOST.items():
        if flat.get(name) not in (None, usual):
            raise UserError(
                f"entry_point: {name} would be ignored, and changes what is learnt; drop it with "
                f"the hyperparameter `rl.training.config.{name}: None`, and see the spec's `config`"
            )


def translate(algorithm: str, old: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Today's settings, and what became of each old one that did not simply stay."""
    flat = _flattened(old)
    rows = {}
    if not flat.pop("use_pytorch", False) and flat.get("framework") != "torch":
        rows["framework"] = "trains on torch, not TensorFlow; a SavedModel is still made"
    if custom := next((name for name in _CUSTOM if flat.get(name)), None):
        raise UserError(f"entry_point: {custom}: {CUSTOM_MODEL}")
    new: dict[str, Any] = {}
    if algorithm == "DQN" and (parts := {n: flat.pop(n) for n in _EPSILON if n in flat}):
        new["epsilon"] = _epsilon(**{_EPSILON[name]: value for name, value in parts.items()})
        rows |= dict.fromkeys(parts, "epsilon")
    # A schedule replaces the plain value, whichever comes first.
    for name in sorted(flat, key=lambda name: name.endswith("_schedule")):
        if name in ("env", "env_config", "framework") or flat[name] is None:
            continue
        path = _RENAMED.get(name, name)
        if why := _HANDLED.get(name) or _idle(algorithm, name, path, flat[name]):
            rows[name] = why
            continue
        if path != name:
            rows[name] = path
        key, _, inner = path.partition(".")
        value = _todays_value(name, flat[name])
        new = merge(new, {key: {inner: value} if inner else value})
    fragment = new.get("rollout_fragment_length")
    if isinstance(fragment, int) and fragment < new.get("n_step", 1):
        new["rollout_fragment_length"] = new["n_step"]
        rows["rollout_fragment_length"] = "raised to n_step"
    return new, rows


def _todays_value(name: str, value: Any) -> Any:
    if name.endswith("_schedule"):  # It must now start at step 0, and have two points.
        points = [list(point) for point in value]
        if points[0][0] > 0:
            points.insert(0, [0, points[0][1]])
        return points if len(points) > 1 else points[0][1]
    if name == "observation_filter":
        return value.removeprefix("Concurrent")
    if name == "multiagent.policy_mapping_fn" and _takes_only_the_agent(value):
        return lambda agent, *_, **__: value(agent)  # It is now also given the episode.
    return value


def _takes_only_the_agent(mapping: Any) -> bool:
    try:
        inspect.signature(mapping).bind("agent", "episode")
    except (TypeError, ValueError):  # Built-ins like `str` have no signature.
        return callable(mapping)
    return False


def _flattened(old: dict[str, Any]) -> dict[str, Any]:
    groups = {f"{group}.{k}": v for group in _GROUPS for k, v in (old.get(group) or {}).items()}
    return {name: value for name, value in old.items() if name not in _GROUPS} | groups


def _idle(algorithm: str, name: str, path: str, value: Any) -> str | None:
    """A name that was never a setting is left in, to be refused with a suggestion."""
    known, key = rllib.known(), path.partition(".")[0]
    if name in _NO_EFFECT or name in _EPSILON or ("." in name and name not in _RENAMED):
        return "no effect"
    if algorithm == "PPO" and key == "rollout_fragment_length":
        return "no effect: each batch is shared out among the runners"
    if algorithm in ("SAC", "DDPG", "TD3") and key == "lr":
        return "no effect: see actor_lr and critic_lr"
    if algorithm in ("DDPG", "TD3") and key in ("n_step", "model_config"):
        return f"no effect on {algorithm}"
    for_another = any(key in known[other] for other in ALGORITHMS)
    if algorithm in known and for_another and key not in known["*"] + known[algorithm]:
        return f"no effect on {algorithm}"
    return "no effect" if name == "target_network_update_freq" and not value else None


def _epsilon(
    first: float = 1, last: float = 0.02, steps: int = 0, share: float = 0.1, span: int = 100_000
) -> list[list[float]]:
    return [[0, first], [int(steps or share * span), last]]
