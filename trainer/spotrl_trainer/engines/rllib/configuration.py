"""Turns a spec into RLlib's settings."""

import copy
import operator
import re
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from gymnasium.spaces import Box
from ray.rllib.algorithms.dqn import DQN
from ray.rllib.algorithms.ppo import PPO
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.utils import force_list
from ray.tune.registry import register_env

from spotrl_contract.spec import differences
from spotrl_contract.spec.checks import config as reviewing
from spotrl_contract.spec.checks.validation import merge
from spotrl_contract.spec.parse.document import Document, suggest
from spotrl_contract.spec.schema.model import POLICY_RETURN, Spec
from spotrl_trainer.engines.rllib import callbacks, filters, names
from spotrl_trainer.engines.rllib.modules import Fitter
from spotrl_trainer.engines.rllib.multi_agent import DrawnAgents, EncodedAgents
from spotrl_trainer.engines.rllib.sampler_bridge import ManyAgentBridge, OneAgentBridge
from spotrl_trainer.envs import making, wrappers
from spotrl_trainer.envs.encoded import EncodedEnv
from spotrl_trainer.envs.env_snapshot import EnvSnapshot
from spotrl_trainer.envs.external.simulator import Settings
from spotrl_trainer.envs.normalize import normalizers
from spotrl_trainer.envs.spaces import versions
from spotrl_trainer.envs.spaces.encoding import Encoding
from spotrl_trainer.errors import UserError
from spotrl_trainer.rollout import vectorising

_ENV = "spotrl-env"
_DRAWN = "spotrl-drawn"
_FROM_SCRIPT = "spotrl_trainer.sagemaker_rl.experiment:as_spec"
_NAMES_CODE = re.compile(r"callbacks.*|rl_module|.*_(class|classes|cls|connector|fn|function)")


@dataclass(frozen=True)
class Setup:
    spec: Spec  # As it takes effect, and with all that a launcher script adds to it.
    notes: list[str]
    config: Any
    make_env: Callable[[dict[str, Any]], Any]  # From `env_config`.
    masked: dict[Any, int]  # By agent: the size of a mask that is added to its observations.
    encodings: dict[str, Encoding]  # By policy.
    encoding_version: int
    policy_of: dict[Any, str]  # By agent.
    taken_over: list[str]  # The wrappers whose work is left to spotrl's filters.

    @property
    def acting(self) -> dict[str, Any]:
        """The settings that change how weights act, and that their shapes do not show."""
        filtered = self.spec.config.get("observation_filter", "NoFilter")
        return differences.acting(self.spec.config) | {"observation_filter": filtered}

    @property
    def spaces(self) -> str:
        return "; ".join(
            f"{encoding.observations.raw} observations and {encoding.actions.raw} actions"
            for encoding in self.encodings.values()
        )


def configure(
    spec: Spec, gpus: int = 0, encoding_version: int = versions.NEWEST, screening: bool = True
) -> Setup:
    """With `screening`, what would be ignored or would train wrongly is refused."""
    notes: list[str] = []
    spec = _in_effect(spec, notes, screening)
    make_env = _maker(spec, encoding_version)
    with closing(make_env(copy.deepcopy(spec.env_config), screening=screening)) as env:
        spec = _taking_over(spec, env.taken_over, notes)
        assert spec.algorithm
        config = names.default_config(spec.algorithm)
        settings = _with_defaults(config, _resolved(config, copy.deepcopy(spec.config)))
        own_module = settings.pop("rl_module", None)
        filtered = settings.pop("observation_filter", "NoFilter")
        fitter = Fitter(
            spec.algorithm,
            own_module or config.get_default_rl_module_spec().module_class,
            is_own=own_module is not None,
            channels=settings.pop("image_channels", None),
            version=encoding_version,
            filtered=filtered != "NoFilter",
            screening=screening,
        )
        masked, by_agent = fitter.encodings(env, notes)
    make_env = partial(make_env, masked=masked, keeping=spec.head_only_learns)
    register_env(_ENV, lambda options: _encoded(make_env(options), by_agent))

    config.steps_side_by_side = spec.simulator is not None
    config.encoding_version = encoding_version
    config.replays = issubclass(config.algo_class, DQN)  # So are SAC, DDPG and TD3.
    config.environment(_ENV, env_config=spec.env_config, disable_env_checking=True)
    network = fitter.network(settings.pop("model_config", {}), list(by_agent.values()))
    config.rl_module(model_config=network)
    policy_of = _assign_policies(config, settings, by_agent, notes)
    by_policy = _by_policy(spec, policy_of, by_agent)
    if filtered != "NoFilter":
        theirs = settings.pop("_env_to_module_connector", None)
        maker = filters.maker(filtered, by_policy, policy_of, theirs, keeps_raw=config.replays)
        config.env_runners(env_to_module_connector=maker)
    config.update_from_dict(settings)
    config.debugging(seed=config.seed if spec.seed is None else spec.seed)
    modules = {policy: fitter.module_spec(value) for policy, value in by_policy.items()}
    many = MultiRLModuleSpec(rl_module_specs=modules) if config.is_multi_agent else None
    config.rl_module(rl_module_spec=many or modules[DEFAULT_MODULE_ID])
    if screening:
        _screen(fitter, config, network, list(by_policy.values()))
    notes += dict.fromkeys(
        note for each in by_policy.values() for note in fitter.notes(each, network)
    )
    notes += callbacks.notes(config)
    _place_learners(config, gpus)
    runner = ManyAgentBridge if config.is_multi_agent else OneAgentBridge
    config.env_runners(num_env_runners=0, env_runner_cls=runner)
    return Setup(
        spec,
        notes,
        config,
        make_env,
        masked,
        by_policy,
        encoding_version,
        policy_of,
        env.taken_over,
    )


def snapshot_for(
    spec: Spec, encoding_version: int = versions.NEWEST, screening: bool = True
) -> EnvSnapshot:
    """Makes the environment, for a head that must not."""
    spec = _in_effect(spec, [], screening)
    make_env = _maker(spec, encoding_version)
    with closing(make_env(copy.deepcopy(spec.env_config), screening=screening)) as env:
        return making.snapshot_of(env)


def _maker(spec: Spec, version: int) -> Callable[..., Any]:
    assert spec.env
    options: dict[str, Any] = {"wrappers": spec.env_wrappers, "simulator": Settings.of(spec)}
    return partial(making.make, spec.env, version=version, **options)


def _taking_over(spec: Spec, taken_over: list[str], notes: list[str]) -> Spec:
    """With the settings that do the work of these wrappers."""
    config = dict(spec.config)
    for name in sorted(normalizers.SETTINGS.keys() & taken_over):
        config |= normalizers.SETTINGS[name]
        (setting,) = normalizers.SETTINGS[name]
        notes.append(
            f"config.{setting} takes the place of {name}, so that its statistics are saved"
        )
    return spec.model_copy(update={"config": config})


def _screen(
    fitter: Fitter, config: Any, network: dict[str, Any], encodings: list[Encoding]
) -> None:
    problems = [*fitter.ignored(network, encodings), *callbacks.ignored(config)]
    boxes = (
        encoding.actions.space for encoding in encodings if isinstance(encoding.actions.space, Box)
    )
    is_wider = any(abs(box.low + 1).max() or abs(box.high - 1).max() for box in boxes)
    if fitter.squashes and is_wider and not config.normalize_actions:
        problems.append(f"config.normalize_actions: {fitter.algorithm} needs it, for these bounds")
    if problems:
        raise UserError("; ".join(problems))


def with_drawn_observations(setup: Setup) -> Any:
    """The settings of a multi-agent run, for an environment in which every agent acts."""
    by_agent = {agent: setup.encodings[policy] for agent, policy in setup.policy_of.items()}
    register_env(_DRAWN, lambda _: EncodedAgents(DrawnAgents(by_agent), by_agent))
    return setup.config.copy(copy_frozen=False).environment(_DRAWN)


def vectorise(
    setup: Setup, chosen_before: int | None, cores: int, where: Callable[..., Any] = operator.call
) -> None:
    """Only where it leaves learning as it was: other algorithms update once for each fragment.

    `where` calls a function in a place where the environment can be made.
    """
    config, spec = setup.config, setup.spec
    explicit = {"num_envs_per_env_runner", "rollout_fragment_length"} & spec.config.keys()
    plain = not config.is_multi_agent and config.batch_mode == "truncate_episodes"
    if explicit or not plain or not issubclass(config.algo_class, PPO):
        return
    envs = chosen_before or 1
    measure = vectorising.measure_simulator if spec.simulator else vectorising.measure
    if chosen_before is None and (cost := where(partial(measure, setup.make_env, spec.env_config))):
        runners = vectorising.expected_runners(spec, cores)
        envs = vectorising.choose(cost, config.total_train_batch_size, runners)
        setup.notes.append(
            f"a step takes {cost.step_s * 1000:.2f} ms and an environment "
            f"{max(cost.size_bytes, 0) / 2**20:.0f} MB, so each runner steps {envs} at once "
            "(config.num_envs_per_env_runner)"
        )
    elif chosen_before is None:
        setup.notes.append(
            "two of these environments could not be shown to be independent, so each runner steps "
            "one; if they are, config.num_envs_per_env_runner may be much faster"
        )
    config.env_runners(num_envs_per_env_runner=envs)


def _in_effect(spec: Spec, notes: list[str], screening: bool) -> Spec:
    if spec.entry_point:  # Its algorithm was not known at submission, so its warnings come now.
        spec, table = making.resolve("entry_point", _FROM_SCRIPT)(spec, screening)
        idle = reviewing.review(spec.algorithm, spec.config).idle
        notes += [table, *(Document(None).problem(*each) for each in idle)]
        if screening and (ignored := reviewing.ignored(spec.algorithm, spec.config)):
            raise UserError(f"entry_point: {Document(None).problem(*ignored[0])}")
    config = dict(reviewing.in_effect(spec.algorithm, spec.config))
    env_config = merge(spec.env_config, config.pop("env_config", {}))
    return wrappers.spelt_out(spec.model_copy(update={"config": config, "env_config": env_config}))


def _encoded(env: Any, by_agent: dict[Any, Encoding]) -> Any:
    return EncodedEnv(env, by_agent[None]) if None in by_agent else EncodedAgents(env, by_agent)


def _resolved(config: Any, settings: dict[str, Any]) -> dict[str, Any]:
    def code(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [code(name, each) for each in value]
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


def _own_policy(agent: Any, *_: Any, **__: Any) -> str:
    return str(agent)


def _assign_policies(
    config: Any, settings: dict[str, Any], agents: dict[Any, Any], notes: list[str]
) -> dict[Any, str]:
    settings.pop("policies", None)  # They follow from the mapping.
    if None in agents:
        for name in sorted(settings.keys() & {"policy_mapping_fn", "policies_to_train"}):
            notes.append(f"config.{name} has no effect: the environment has one agent")
            del settings[name]
        return {None: DEFAULT_MODULE_ID}
    mapping = settings.pop("policy_mapping_fn", _own_policy)
    policy_of = {agent: mapping(agent, None) for agent in agents}
    if any(mapping(agent, None) != policy_of[agent] for agent in list(agents) * 20):
        raise UserError("config.policy_mapping_fn: must give an agent the same policy every time")
    config.multi_agent(policies=set(policy_of.values()), policy_mapping_fn=mapping)
    buffer = settings.get("replay_buffer_config")
    if buffer and isinstance(buffer["type"], str) and "." not in buffer["type"]:
        buffer["type"] = "MultiAgent" + buffer["type"].removeprefix("MultiAgent")
    return policy_of


def _by_policy(
    spec: Spec, policy_of: dict[Any, str], by_agent: dict[Any, Encoding]
) -> dict[str, Encoding]:
    """Raises UserError if the spec names a policy that there is not."""
    by_policy = {policy_of[agent]: value for agent, value in by_agent.items()}
    best_by = spec.checkpoint.best_by.removeprefix("-")
    trained = spec.config.get("policies_to_train") if None not in by_agent else None
    named = {
        "stop.policy_return": list((spec.stop and spec.stop.policy_return) or {}),
        "checkpoint.best_by": [best_by.removeprefix(POLICY_RETURN)] * (POLICY_RETURN in best_by),
        "config.policies_to_train": [] if callable(trained) else force_list(trained),
    }
    policies = [] if None in by_agent else list(by_policy)
    for key, name in ((key, name) for key, each in named.items() for name in each):
        if name not in policies:
            have = (
                f"there are {', '.join(policies)}" if policies else "the environment has one agent"
            )
            raise UserError(f"{key}: there is no policy {name}; {have}")
    return by_policy


def _place_learners(config: Any, gpus: int) -> None:
    """One learner for each of the head's GPUs. Together they take the batch that the spec set."""
    learners = gpus if gpus > 1 else 0
    if learners:
        config.train_batch_size_per_learner = config.train_batch_size_per_learner // learners
        config.minibatch_size = config.minibatch_size and config.minibatch_size // learners
    config.learners(
        num_learners=learners, num_gpus_per_learner=min(gpus, 1), num_cpus_per_learner=0
    )
