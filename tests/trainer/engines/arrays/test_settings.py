"""Every setting that is accepted takes effect: on arrays, or by moving the run to RLlib."""

import hashlib
import json
import pickle
from dataclasses import replace

import pytest
from support.in_process import on_rllib
from support.small_specs import spec_for

import spotrl
from spotrl_contract.spec.settings import algorithms, rllib
from spotrl_trainer.engines import choice
from spotrl_trainer.engines.arrays.setup import obstacles

pytestmark = pytest.mark.slow

# Each setting's other value, and what must be set beside it for it to matter.
IMAGE = {"observations": "image"}
OTHER = {
    "action_penalty": 5, "actor_hiddens": [4], "actor_lr": 0.1, "alpha_lr": 0.1,
    "clip_critic_targets": [0, 0.001], "clip_param": 0, "clip_rewards": 0.01, "critic_hiddens": [4],
    "critic_lr": 0.1, "double_q": False, "dueling": False, "entropy_coeff": 0.5, "epsilon": 0,
    "exploration_noise": 0.7, "gamma": 0.1, "grad_clip": 1e-9, "initial_alpha": 0.1,
    "kl_coeff": 9, "kl_target": 1e-12, "lambda": 0.1, "lambda_": 0.1, "lr": 0.02,
    "min_sample_timesteps_per_iteration": 100, "min_time_s_per_iteration": 0.5,
    "minibatch_size": 12, "n_step": 3, "normalize_rewards": True, "num_envs_per_env_runner": 2,
    "num_epochs": 3, "num_steps_sampled_before_learning_starts": 10,
    "observation_filter": "MeanStdFilter", "policy_delay": 3, "reward_scale": 3, "seed": 2,
    "target_entropy": 50, "target_network_update_freq": 7, "target_noise": 0.4, "tau": 0.5,
    "td_error_loss_fn": "mse", "train_batch_size_per_learner": 24, "training_intensity": 4,
    "anneal_lr": True, "held_noise_steps": 1000, "normalize_values": True, "policy_init_gain": 0.1,
    "stagger_steps": 4, "final_lambda": 0,
    "log_std_init": -1,
    "use_kl_loss": False, "vf_clip_param": 1e-9, "vf_loss_coeff": 0,
    "replay_buffer_config.capacity": 16, "replay_buffer_config.alpha": 0,
    "replay_buffer_config.beta": 1, "replay_buffer_config.type": "EpisodeReplayBuffer",
}  # fmt: skip
NETWORK = {
    "activation": "elu", "hiddens": [5], "use_layernorm": True, "kernel_initializer": "normal_",
    "bias_initializer": "normal_", "initializer_kwargs": {"std": 0.1}, "free_log_std": True,
    "vf_share_layers": True, "log_std_clip_param": 1e-3, "conv_filters": [[2, 42, 1, "valid"]],
}  # fmt: skip
# They do not change what is learnt from one worker's steps, or are tested with their own subjects.
ELSEWHERE = {
    "algo_class", "env_config", "framework", "framework_str", "image_channels", "model_config",
    "metrics_num_episodes_for_smoothing", "num_cpus_per_env_runner", "num_env_runners",
    "policy_mapping_fn", "policies_to_train", "replay_buffer_config", "rl_module",
    "rollout_fragment_length", "train_batch_size",
}  # fmt: skip


def names(algorithm):
    yield from rllib.SETTINGS[algorithm].keys() - ELSEWHERE
    yield from (f"model_config.{name}" for name in rllib.MODEL_CONFIG[algorithm])
    if algorithm != "PPO":
        yield from (f"replay_buffer_config.{name}" for name in rllib.BUFFER)


def pair(algorithm, name):
    """Two configs that differ in this setting alone, and the environment's."""
    base, env = {"seed": 1}, {"actions": "discrete" if algorithm == "DQN" else "continuous"}
    last = name.rpartition(".")[2]
    value = OTHER.get(name, OTHER.get(last))
    if name.startswith("model_config."):
        value = next((v for end, v in NETWORK.items() if name.endswith(end)), value)
    if name.endswith("_kwargs"):
        base[name.removesuffix("_kwargs")] = "normal_"
    if ".head_fcnet" in name and last != "head_fcnet_hiddens":
        base["model_config.head_fcnet_hiddens"] = [4]
    if (algorithm, name) == ("PPO", "action_penalty"):
        base["policy_init_gain"] = 10
    if name == "log_std_init":
        base["model_config.free_log_std"] = True
    if name == "stagger_steps":
        base["num_envs_per_env_runner"] = 2
    if ".fusionnet" in name:
        base["model_config.fusionnet_hiddens"] = [4]
    if ".conv_" in name:
        base["model_config.conv_filters"] = [[2, 21, 21]]
        env |= IMAGE
    if algorithm != "PPO":
        base["replay_buffer_config.type"] = "PrioritizedEpisodeReplayBuffer"
        base |= {"lr": 0.05, "target_network_update_freq": 100} if algorithm == "DQN" else {}
    if last in ("twin_q", "normalize_actions"):
        value = algorithm == "DDPG" and last == "twin_q"
    if last == "target_noise_clip":
        base["target_noise"], value = 1, 0.01
    return base, base | {name: value}, env


def configured(algorithm, config, env):
    spec = spec_for(algorithm, **env)
    overrides = {f"config.{name}": value for name, value in config.items()}
    return spotrl.validate(spec.model_dump(mode="json"), overrides)


@pytest.mark.parametrize("algorithm", ["PPO", "DQN", "SAC", "DDPG", "TD3"])
def test_each_accepted_setting_changes_what_is_learnt(trainer, tmp_path, algorithm):
    learnt = {}

    def weights(spec):
        if (key := spec.model_dump_json()) not in learnt:
            trained = trainer(spec, tmp_path)
            trained.share_done = 0.5
            trained.train(2)
            learnt[key] = hashlib.sha256(pickle.dumps(trained.state()["weights"])).digest()
        return learnt[key]

    task, idle = choice.describe(configured(algorithm, *pair(algorithm, "gamma")[1:])), []
    for name in sorted(names(algorithm)):
        changed = replace(task, spec=task.spec.model_copy(update={"config": {name: 7}}))
        if "." not in name and next(obstacles(changed, 0), None):
            continue  # RLlib's own algorithm reads it.
        if "lstm" in name or "max_seq_len" in name or (algorithm == "SAC" and ".conv_" in name):
            continue  # Likewise, as test_engine.py shows.
        if name == "normalize_actions" and algorithm != "PPO":
            continue  # A choice has no scale, and for the others it is refused.
        base, other, env = pair(algorithm, name)
        if weights(configured(algorithm, base, env)) == weights(configured(algorithm, other, env)):
            idle.append(name)
    assert idle == []


def test_sacs_critics_are_made_as_its_actor_is(trainer, tmp_path):
    network = {"fcnet_hiddens": [8], "fcnet_use_layernorm": True, "head_fcnet_hiddens": [4]}
    network |= {"fcnet_kernel_initializer": "ones_", "fcnet_bias_initializer": "ones_"}
    spec = spec_for("SAC", {"model_config": network}, actions="continuous")
    module = trainer(spec, tmp_path).engine.algorithm
    first, *rest = module.critics[0].state_dict().values()
    assert [tuple(tensor.shape) for tensor in rest] == [
        (8,),
        (8,),
        (8,),
        (4, 8),
        (4,),
        (1, 4),
        (1,),
    ]
    assert (first == 1).all()
    assert (rest[0] == 1).all()


@pytest.mark.parametrize("algorithm", algorithms.BY_NAME)
def test_the_engines_have_the_same_defaults(algorithm):
    actions = "discrete" if algorithm == "DQN" else "continuous"
    config = on_rllib(spec_for(algorithm, actions=actions).model_copy(update={"config": {}})).config
    ours = algorithms.BY_NAME[algorithm].of({})
    theirs = config.to_dict() | {"lambda_": getattr(config, "lambda_", None)}
    theirs["train_batch_size_per_learner"] = config.train_batch_size_per_learner
    theirs["clip_rewards"] = bool(config.clip_rewards)
    theirs |= config.model_config | (getattr(config, "replay_buffer_config", None) or {})
    flat = vars(ours) | vars(ours.network) | vars(getattr(ours, "replay_buffer_config", ours))
    machines = {"num_env_runners", "replay_buffer_config", "network", *rllib.OWN}
    names = (flat.keys() & theirs.keys()) - machines
    assert len(names) > 20
    plain = json.loads(json.dumps({name: theirs[name] for name in names}))
    assert {name: flat[name] for name in names} == plain
