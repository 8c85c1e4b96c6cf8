"""Each algorithm's settings, from what the environment and the budget are like.

docs/settings.md gives the reasons, and docs/performance.md what these numbers were tuned on.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from spotrl_contract.spec.settings.rllib import SETTINGS
from spotrl_trainer.rollout import vectorising

Config = dict[str, Any]

UPDATE_S = 0.005  # Of an off-policy learner, roughly. A step that takes as long is slow.
USUAL_STEPS = 1_000_000  # Stands for a budget that cannot be counted.
_SHORT_STEPS = 100_000
_ITERATION_S = 10
_ENVS = "num_envs_per_env_runner"


@dataclass(frozen=True)
class Situation:
    config: Config  # The user's.
    steps: int | None  # That the stop rule allows.
    iterations: int | None
    step_s: float  # With all runners at work.
    runners: int
    cost: vectorising.Cost | None
    episode_steps: int | None
    is_sparse: bool
    own_share: float | None
    action_dims: int  # Of a continuous action. It is 0 if any part is discrete.
    has_numbers: bool  # In its observations, as opposed to pictures and categories.
    is_lone_image: bool
    imitates: bool = False
    is_team: bool = False
    is_game: bool = False
    vector_size: int | None = None

    @property
    def budget(self) -> int:
        return self.steps or USUAL_STEPS

    @property
    def lr(self) -> float:
        return 3e-4 if self.is_lone_image and not self.has_numbers else 1e-3

    @property
    def is_noisy(self) -> bool:
        """Much of the reward comes whatever the policy does, as where there are prices."""
        return self.own_share is not None and self.own_share < 0.6

    @property
    def is_long_and_clean(self) -> bool:
        """Then looking further ahead adds no noise."""
        return (self.own_share or 0) > 0.75 and (self.episode_steps or 0) >= 500

    @property
    def fragment(self) -> int | None:
        length = self.given("rollout_fragment_length")
        return length if isinstance(length, int) else None

    @property
    def has_memory(self) -> bool:
        return bool((self.given("model_config") or {}).get("use_lstm"))

    @property
    def envs(self) -> int | None:
        """That a runner steps together, where it is not for spotrl to choose."""
        fixed = self.vector_size if (self.vector_size or 0) > 1 else None
        return int(self.given(_ENVS) or fixed or 0) or None

    def given(self, *keys: str) -> Any:
        return next((self.config[key] for key in keys if self.config.get(key)), None)


def settings(algorithm: str, situation: Situation) -> Config:
    config = _for_all(situation) | _RECIPES[algorithm](situation)
    config = {key: value for key, value in config.items() if key in SETTINGS[algorithm]}
    if "rl_module" in situation.config:  # It was written for raw observations, and its own keys.
        return {k: v for k, v in config.items() if k not in ("model_config", "observation_filter")}
    if situation.is_lone_image and "model_config" in config:
        dense = {key for key in config["model_config"] if key.startswith("fcnet_")}
        config["model_config"] = {k: v for k, v in config["model_config"].items() if k not in dense}
    return config


def _for_all(situation: Situation) -> Config:
    config: Config = {"gamma": _discount(situation), "normalize_rewards": True}
    if situation.has_numbers:
        config["observation_filter"] = "MeanStdFilter"
    if situation.is_sparse and not situation.imitates:
        config["held_noise_steps"] = int(0.3 * situation.budget)
    return config


def _discount(situation: Situation) -> float:
    """It looks a third of an episode ahead, within 20 to 100 steps. Further is mostly noise."""
    steps = situation.episode_steps
    if not steps or situation.is_sparse:
        return 0.99
    return round(min(max(1 - 3 / steps, 0.95), 0.99), 3)


def _power_of_two(about: float, least: int, most: int) -> int:
    return int(2 ** round(math.log2(min(max(about, least), most))))


def _ppo(situation: Situation) -> Config:
    batch, is_image = _ppo_batch(situation), situation.is_lone_image
    # A short run has few updates, so they must be larger.
    lr_factor = min(max(math.sqrt(_SHORT_STEPS / situation.budget), 1), 3)
    entropy = 0.02 if situation.is_noisy else 0.01
    config: Config = {
        "train_batch_size_per_learner": batch,
        "minibatch_size": min(_power_of_two(batch / 16, 128 if lr_factor < 2 else 64, 2048), batch),
        "num_epochs": 4 if is_image else 10,
        "lr": situation.lr if is_image else round(lr_factor * situation.lr, 4),
        "anneal_lr": True,
        "lambda_": 0.85 if situation.is_noisy else 0.95,
        "clip_param": 0.2,
        "use_kl_loss": False,
        "entropy_coeff": round(entropy / (situation.action_dims or 1), 5),  # Entropy is their sum.
        "normalize_values": True,
        "vf_clip_param": 1e9,
        "vf_loss_coeff": 0.1,  # Or the critic would crowd the policy out of shared layers.
        "policy_init_gain": 0.01,
        "model_config": {
            "fcnet_hiddens": [64, 64],
            "fcnet_kernel_initializer": "orthogonal_",
            "fcnet_kernel_initializer_kwargs": {"gain": 1.4},
            "fcnet_bias_initializer": "zeros_",
            "vf_share_layers": is_image,
        },
    }
    if situation.action_dims:
        config["action_penalty"] = 0.1
        # An action of more than two dimensions gets the same total variance as one of two.
        config["log_std_init"] = round(min(0.5 * math.log(2 / situation.action_dims), 0), 2)
        config["model_config"]["free_log_std"] = True
    if situation.is_long_and_clean:  # At first the critic knows too little to be trusted.
        config |= {"gamma": 0.9999, "lambda_": 0.975, "final_lambda": 0.85}
    if situation.has_memory:  # The critic's gradient teaches the memory what to keep.
        config["model_config"] |= {"lstm_cell_size": 64, "max_seq_len": 16, "vf_share_layers": True}
        config |= {"minibatch_size": min(2 * config["minibatch_size"], batch), "grad_clip": 0.5}
    if situation.is_game:  # A high entropy bonus keeps self-play from going round in circles.
        config |= {"gamma": 0.997, "num_epochs": 3}
        if not situation.action_dims:
            config["entropy_coeff"] = [[0, 0.3], [situation.budget, 0.05]]
        config["model_config"] |= {"fcnet_hiddens": [128, 128], "fcnet_activation": "relu"}
    return config | _ppo_envs(situation, batch)


def _ppo_batch(situation: Situation) -> int:
    """A larger budget buys both larger batches and more of them. Noise needs larger ones."""
    if given := situation.given("train_batch_size_per_learner", "train_batch_size"):
        return int(given)
    about = (8 if situation.is_noisy or situation.is_game else 4) * math.sqrt(situation.budget)
    batch = _power_of_two(max(about, 64 * situation.runners), 256, 2**15)
    batch = max(batch, situation.given("minibatch_size") or 0)
    if situation.vector_size:
        batch = max(batch, 16 * (situation.envs or 0) * situation.runners)
    at_once = (situation.fragment or 1) * (situation.envs or 1)
    return int(at_once * math.ceil(batch / at_once))


def _ppo_envs(situation: Situation, batch: int) -> Config:
    """Sixteen make the policy's calls cheap. Noise averages out over twice as many."""
    config, runners = Config(), situation.runners
    if (situation.vector_size or 0) > 1:
        config[_ENVS] = situation.vector_size
    elif situation.cost and not situation.fragment and not situation.given("batch_mode"):
        most = 1024 if situation.vector_size else 32 if situation.is_noisy else 16
        least_steps = max(batch // most // runners, 32)
        config[_ENVS] = vectorising.choose(situation.cost, batch, runners, least_steps)
    copies = runners * (situation.envs or config.get(_ENVS, 1))
    is_plain, steps = not (situation.is_team or situation.vector_size), situation.episode_steps
    if is_plain and steps and 1 < copies < situation.budget / (4 * steps):
        config["stagger_steps"] = steps
    return config


def _off_policy(situation: Situation, batch: int, least_updates: float) -> Config:
    """The learner makes as many updates as fit into the time that sampling takes anyway."""
    batch = situation.given("train_batch_size_per_learner", "train_batch_size") or batch
    updates_per_step = min(max(round(situation.step_s / UPDATE_S), least_updates), 4)
    iteration = 50 * min(max(round(_ITERATION_S / max(situation.step_s, 1e-6) / 50), 1), 20)
    steps = min(situation.budget, iteration * (situation.iterations or situation.budget))
    return {
        "train_batch_size_per_learner": batch,
        "training_intensity": batch * updates_per_step,
        "num_steps_sampled_before_learning_starts": min(max(steps // 20, 25), 5000),
        "min_sample_timesteps_per_iteration": min(iteration, situation.budget),
        "min_time_s_per_iteration": 0,
        "metrics_num_episodes_for_smoothing": 20,
        "replay_buffer_config": {
            "type": "EpisodeReplayBuffer",
            "capacity": 100_000 if situation.is_lone_image else 1_000_000,
        },
    }


def _width(situation: Situation) -> int:
    """Of layers and of batches. A short run on cheap steps would only be slowed by more."""
    return 256 if situation.step_s >= UPDATE_S or situation.budget >= 50_000 else 128


def _sac(situation: Situation) -> Config:
    width = _width(situation)
    return _off_policy(situation, batch=width, least_updates=1) | {
        **dict.fromkeys(["actor_lr", "critic_lr", "alpha_lr"], 1e-3),
        "initial_alpha": 0.02,
        "tau": 0.01,
        "model_config": {"fcnet_hiddens": [width, width], "fcnet_activation": "relu"},
    }


def _td3(situation: Situation) -> Config:
    width = _width(situation)
    return _off_policy(situation, batch=width, least_updates=1) | {
        "actor_hiddens": [width, width],
        "critic_hiddens": [width, width],
        **dict.fromkeys(["actor_lr", "critic_lr"], 1e-3),
        "exploration_noise": 0.2,
        "action_penalty": 0.001,
    }


def _dqn(situation: Situation) -> Config:
    config = _off_policy(situation, batch=128, least_updates=0.25)
    updates_per_step = config["training_intensity"] / config["train_batch_size_per_learner"]
    first_epsilon = 0.2 if situation.imitates else 1
    return config | {
        "lr": situation.lr,
        "anneal_lr": True,
        "n_step": min(situation.fragment or 3, 3),
        "epsilon": [[0, first_epsilon], [max(situation.budget // 10, 1), 0.05]],
        "target_network_update_freq": round(25 / updates_per_step),
        "model_config": {"fcnet_hiddens": [128, 128], "fcnet_activation": "relu"},
    }


def _vtrace(situation: Situation) -> Config:
    """RLlib's own, spelt out so that `adjust` has them."""
    return {"lr": 5e-4, "entropy_coeff": 0.01}


_RECIPES: dict[str, Callable[[Situation], Config]] = {
    "PPO": _ppo, "SAC": _sac, "DQN": _dqn, "DDPG": _td3, "TD3": _td3,
    "APPO": _vtrace, "IMPALA": _vtrace,
}  # fmt: skip
