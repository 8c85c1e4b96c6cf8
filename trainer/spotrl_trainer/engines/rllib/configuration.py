"""Turns a task into RLlib's settings."""

import copy
import re
from typing import Any

from ray.rllib.algorithms.dqn import DQN
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.tune.registry import register_env

from spotrl_contract.spec.overrides import merge
from spotrl_contract.spec.parse.document import suggest
from spotrl_trainer.engines.inference import drawn_env
from spotrl_trainer.engines.rllib import callbacks, filters, modules, names
from spotrl_trainer.engines.rllib.multi_agent import EncodedAgents
from spotrl_trainer.engines.rllib.sampler_bridge import ManyAgentBridge, OneAgentBridge
from spotrl_trainer.engines.setup import assign_policies, own_policy
from spotrl_trainer.engines.task import Task
from spotrl_trainer.envs import making
from spotrl_trainer.envs.encoded import EncodedEnv
from spotrl_trainer.envs.spaces.encoding import Encoding
from spotrl_trainer.errors import UserError

_ENV = "spotrl-env"
_DRAWN = "spotrl-drawn"
_NAMES_CODE = re.compile(r"callbacks.*|rl_module|.*_(class|classes|cls|connector|fn|function)")


def configure(task: Task, gpus: int) -> tuple[Any, dict[Any, str]]:
    """RLlib's config, and each agent's policy."""
    spec, by_agent = task.spec, task.by_agent
    assert spec.algorithm
    config = names.default_config(spec.algorithm)
    given = copy.deepcopy(spec.config) | {"model_config": task.network}
    settings = _with_defaults(config, _resolved(config, given))
    for name in ("rl_module", "image_channels"):  # The task's encodings have taken these in.
        settings.pop(name, None)
    make_env = task.make_env
    register_env(_ENV, lambda options: _encoded(make_env(options), by_agent))

    config.steps_side_by_side = spec.simulator is not None
    config.replays = issubclass(config.algo_class, DQN)  # So are SAC, DDPG and TD3.
    config.environment(_ENV, env_config=spec.env_config, disable_env_checking=True)
    config.rl_module(model_config=settings.pop("model_config"))
    policy_of = _configure_policies(config, settings, by_agent, task.notes)
    by_policy = {policy_of[agent]: encoding for agent, encoding in by_agent.items()}
    if (filtered := settings.pop("observation_filter", "NoFilter")) != "NoFilter":
        theirs = settings.pop("_env_to_module_connector", None)
        maker = filters.maker(filtered, by_policy, policy_of, theirs, keeps_raw=config.replays)
        config.env_runners(env_to_module_connector=maker)
    config.update_from_dict(settings)
    config.debugging(seed=config.seed if spec.seed is None else spec.seed, log_sys_usage=False)
    specs = {policy: modules.module_spec(task, encoding) for policy, encoding in by_policy.items()}
    many = MultiRLModuleSpec(rl_module_specs=specs) if config.is_multi_agent else None
    config.rl_module(rl_module_spec=many or specs[DEFAULT_MODULE_ID])
    if task.fitter.screening and (problems := list(callbacks.ignored(config))):
        raise UserError("; ".join(problems))
    task.notes.extend(callbacks.notes(config))
    _place_learners(config, gpus)
    runner = ManyAgentBridge if config.is_multi_agent else OneAgentBridge
    config.env_runners(num_env_runners=0, env_runner_cls=runner)
    return config, policy_of


def with_drawn_observations(config: Any, by_agent: dict[Any, Encoding]) -> Any:
    """The settings of a multi-agent run, for an environment in which every agent acts."""
    register_env(_DRAWN, lambda _: EncodedAgents(drawn_env(by_agent), by_agent))
    return config.copy(copy_frozen=False).environment(_DRAWN)


def _encoded(env: Any, by_agent: dict[Any, Encoding]) -> Any:
    return EncodedEnv(env, by_agent[None]) if None in by_agent else EncodedAgents(env, by_agent)


def _resolved(config: Any, settings: dict[str, Any]) -> dict[str, Any]:
    def code(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [code(name, item) for item in value]
        is_named = isinstance(value, str) and re.search("[:.]", value)
        return making.resolve(f"config.{name}", value) if is_named else value

    known = names.of(config)
    for name, value in settings.items():
        if name not in known:
            raise UserError(f"config.{name}: unknown setting; {suggest(name, known, 'see RLlib')}")
        settings[name] = code(name, value) if _NAMES_CODE.fullmatch(name) else value
    if isinstance(settings.get("n_step"), list):  # A range, which RLlib knows only as a tuple.
        settings["n_step"] = tuple(settings["n_step"])
    if isinstance(settings.get("kl_coeff"), int):  # RLlib would fail to adapt a whole number.
        settings["kl_coeff"] = float(settings["kl_coeff"])
    if "train_batch_size" in settings:  # Some algorithms would silently ignore the older name.
        settings.setdefault("train_batch_size_per_learner", settings["train_batch_size"])
    return settings


def _with_defaults(config: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """Those that RLlib has, and fails to apply."""
    defaults: dict[str, Any] = {"normalize_rewards": False}
    if settings.get("model_config", {}).get("use_lstm"):
        defaults["model_config"] = {"max_seq_len": DefaultModelConfig.max_seq_len}
    own_type = "." in str(settings.get("replay_buffer_config", {}).get("type"))
    if (buffer := getattr(config, "replay_buffer_config", None)) and not own_type:
        defaults["replay_buffer_config"] = {"alpha": 0.6, "beta": 0.4} | buffer
    return merge(defaults, settings)


def _configure_policies(
    config: Any, settings: dict[str, Any], agents: dict[Any, Any], notes: list[str]
) -> dict[Any, str]:
    settings.pop("policies", None)  # They follow from the mapping.
    if None in agents:
        for name in sorted(settings.keys() & {"policy_mapping_fn", "policies_to_train"}):
            notes.append(f"config.{name} has no effect: the environment has one agent")
            del settings[name]
        return {None: DEFAULT_MODULE_ID}
    mapping = settings.pop("policy_mapping_fn", own_policy)
    policy_of = assign_policies(agents, mapping)
    config.multi_agent(policies=set(policy_of.values()), policy_mapping_fn=mapping)
    buffer = settings.get("replay_buffer_config")
    if buffer and isinstance(buffer["type"], str) and "." not in buffer["type"]:
        buffer["type"] = "MultiAgent" + buffer["type"].removeprefix("MultiAgent")
    return policy_of


def _place_learners(config: Any, gpus: int) -> None:
    """One learner for each of the head's GPUs. Together they take the batch that the spec set."""
    learners = gpus if gpus > 1 else 0
    if learners:
        config.train_batch_size_per_learner = config.train_batch_size_per_learner // learners
        config.minibatch_size = config.minibatch_size and config.minibatch_size // learners
    config.learners(
        num_learners=learners, num_gpus_per_learner=min(gpus, 1), num_cpus_per_learner=0
    )
