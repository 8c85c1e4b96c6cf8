"""Whether arrays can honour the whole of a spec. If not, RLlib's own algorithm trains it."""

from collections.abc import Iterator
from typing import Any

from gymnasium import spaces

from spotrl_trainer.engines.arrays.ddpg import DDPG
from spotrl_trainer.engines.arrays.dqn import DQN
from spotrl_trainer.engines.arrays.method import Method
from spotrl_trainer.engines.arrays.ppo import PPO
from spotrl_trainer.engines.arrays.sac import SAC
from spotrl_trainer.engines.rllib.configuration import Setup
from spotrl_trainer.envs.spaces.encoding import Encoding

METHODS: dict[str | None, type[Method]] = {
    "PPO": PPO,
    "DQN": DQN,
    "SAC": SAC,
    "DDPG": DDPG,
    "TD3": DDPG,
}

# Any setting that is neither here nor the method's own must be left at its default.
_COMMON = {
    "clip_rewards", "gamma", "grad_clip", "image_channels", "metrics_num_episodes_for_smoothing",
    "min_sample_timesteps_per_iteration", "min_time_s_per_iteration", "model_config",
    "normalize_actions", "normalize_rewards", "num_cpus_per_env_runner", "num_env_runners",
    "num_envs_per_env_runner", "observation_filter", "rollout_fragment_length", "seed",
    "train_batch_size", "train_batch_size_per_learner",
}  # fmt: skip
_REPLAYING = {
    "n_step", "num_steps_sampled_before_learning_starts", "replay_buffer_config",
    "training_intensity",
}  # fmt: skip
_BUFFERS = ("EpisodeReplayBuffer", "PrioritizedEpisodeReplayBuffer")


def obstacle(setup: Setup, resuming: bool = False) -> str | None:
    """The first thing in the spec that needs RLlib, in words."""
    return next(_obstacles(setup, resuming), None)


def _obstacles(setup: Setup, resuming: bool) -> Iterator[str]:
    spec, config = setup.spec, setup.config
    if spec.engine == "rllib":
        yield "engine: rllib"
    if spec.algorithm not in METHODS:
        yield f"algorithm: {spec.algorithm}"
    if config.is_multi_agent:
        yield "the environment's several agents"
    method, defaults = METHODS[spec.algorithm], config.algo_class.get_default_config()
    honoured = _COMMON | method.settings | (set() if method is PPO else _REPLAYING)
    for name, value in spec.config.items():
        default = defaults.framework_str if name == "framework" else getattr(defaults, name, ...)
        if name not in honoured and value != default:
            yield f"config.{name}"
    if config.num_learners and not resuming:  # Then it uses one of them.
        yield "the primary's several GPUs"
    if config.model_config.get("use_lstm"):
        yield "config.model_config.use_lstm"
    if method is not PPO:
        yield from _of_buffer(config)
    (encoding,) = setup.encodings.values()
    yield from _of_spaces(method, encoding)


def _of_buffer(config: Any) -> Iterator[str]:
    settings = config.replay_buffer_config
    for name in settings.keys() - {"type", "capacity", "alpha", "beta"}:
        yield f"config.replay_buffer_config.{name}"
    if settings["type"] not in _BUFFERS:
        yield "config.replay_buffer_config.type"
    fragment = config.get_rollout_fragment_length() * config.num_envs_per_env_runner
    if settings["capacity"] < 8 * fragment:
        yield "config.replay_buffer_config.capacity, which holds under eight fragments"


def _of_spaces(method: type[Method], encoding: Encoding) -> Iterator[str]:
    kinds = {PPO: (spaces.Box, spaces.Discrete, spaces.MultiDiscrete), DQN: (spaces.Discrete,)}
    if not isinstance(encoding.actions.space, kinds.get(method, (spaces.Box,))):
        yield f"the action space {encoding.actions.raw}"
    if encoding.observations.images and method not in kinds:
        yield "images as observations, for this algorithm"
