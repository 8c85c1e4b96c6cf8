"""Turns a spec into RLlib's settings. `python -m` prints the names that the contract carries."""

import copy
import json
import re
from dataclasses import dataclass
from functools import partial
from typing import Any

from gymnasium import spaces
from ray.rllib.algorithms.ppo import PPO
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.tune.registry import register_env

from spotrl_contract.spec.checks import suggest
from spotrl_contract.spec.model import ALGORITHMS, Spec
from spotrl_trainer.envs import encoding, making
from spotrl_trainer.envs.encoded import EncodedEnv
from spotrl_trainer.envs.encoding import Encoding
from spotrl_trainer.errors import UserError
from spotrl_trainer.rllib.filters import Normalize
from spotrl_trainer.rllib.masking import MASKED
from spotrl_trainer.rllib.multi_agent import DrawnAgents, EncodedAgents
from spotrl_trainer.rllib.sampler_bridge import ManyAgentBridge, OneAgentBridge
from spotrl_trainer.sampling import vectorising

_ENV = "spotrl-env"
_DRAWN = "spotrl-drawn"
_BUILT_IN = {name: f"ray.rllib.algorithms.{name.lower()}:{name}" for name in ALGORITHMS} | {
    "DDPG": "spotrl_trainer.rllib.ddpg:DDPG",
    "TD3": "spotrl_trainer.rllib.ddpg:TD3",
}
_FROM_SCRIPT = "spotrl_trainer.legacy.experiment:as_spec"
_ALSO_KNOWN = {"callbacks", "framework", "lambda", "model_config", "rl_module"}
_NAMES_CODE = re.compile(r"callbacks.*|rl_module|.*_(class|cls|connector|fn|function)")


@dataclass(frozen=True)
class Setup:
    spec: Spec  # With all that a launcher script adds to it.
    notes: list[str]
    config: Any
    encodings: dict[str, Encoding]  # By policy.
    policy_of: dict[Any, str]  # By agent.

    @property
    def spaces(self) -> str:
        return "; ".join(
            f"{each.raw} observations and {each.actions} actions"
            for each in self.encodings.values()
        )


def configure(spec: Spec, gpus: int = 0) -> Setup:
    notes = []
    if spec.entry_point:
        spec, table = making.resolve("entry_point", _FROM_SCRIPT)(spec)
        notes.append(table)
    assert spec.algorithm
    assert spec.env
    config = _default_config(spec.algorithm)
    settings = _checked(config, copy.deepcopy(spec.config))
    own_module, name = settings.pop("rl_module", None), spec.env
    as_is = own_module is not None
    register_env(_ENV, lambda options: _encoded(making.make(name, options), as_is))
    with making.make(name, copy.deepcopy(spec.env_config)) as env:
        by_agent = encoding.encodings(env, as_is)
    config.environment(_ENV, env_config=spec.env_config, disable_env_checking=True)
    config.debugging(seed=spec.seed)
    config.rl_module(model_config=settings.pop("model_config", {}))
    filtered = settings.pop("observation_filter", "NoFilter")
    policy_of = _assign_policies(config, settings, by_agent)
    config.update_from_dict(settings)
    by_policy = {policy_of[agent]: each for agent, each in by_agent.items()}
    setup = Setup(spec, notes, config, by_policy, policy_of)
    _choose_modules(setup, own_module)
    _add_filter(setup, filtered)
    _place_learners(config, gpus)
    runner = ManyAgentBridge if config.is_multi_agent else OneAgentBridge
    config.env_runners(num_env_runners=0, env_runner_cls=runner)
    return setup


def with_drawn_observations(setup: Setup) -> Any:
    """The settings of a multi-agent run, for an environment in which every agent acts."""
    by_agent = {agent: setup.encodings[policy] for agent, policy in setup.policy_of.items()}
    register_env(_DRAWN, lambda _: EncodedAgents(DrawnAgents(by_agent), by_agent))
    return setup.config.copy(copy_frozen=False).environment(_DRAWN)


def _encoded(env: making.Env, as_is: bool) -> Any:
    by_agent = encoding.encodings(env, as_is)
    return EncodedEnv(env, by_agent[None]) if None in by_agent else EncodedAgents(env, by_agent)


def vectorise(setup: Setup, chosen_before: int | None, cores: int) -> None:
    """Only where it leaves learning as it was: other algorithms update once for each fragment."""
    config, spec = setup.config, setup.spec
    explicit = {"num_envs_per_env_runner", "rollout_fragment_length"} & spec.config.keys()
    plain = not config.is_multi_agent and config.batch_mode == "truncate_episodes"
    if explicit or not plain or not issubclass(config.algo_class, PPO):
        return
    envs = chosen_before or 1
    if chosen_before is None and (cost := vectorising.measure(spec.env or "", spec.env_config)):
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


def _default_config(algorithm: str) -> Any:
    kind = making.resolve("algorithm", _BUILT_IN.get(algorithm, algorithm))
    if not hasattr(kind, "get_default_config"):
        raise UserError(f"algorithm: {algorithm} is not a subclass of RLlib's Algorithm")
    config = kind.get_default_config()
    config.algo_class = kind
    return config


def _setting_names(config: Any) -> set[str]:
    properties = {name[1:] for name in vars(config) if _is_settable(config, name[1:])}
    return set(vars(config)) | properties | _ALSO_KNOWN


def _is_settable(config: Any, name: str) -> bool:
    return getattr(getattr(type(config), name, None), "fset", None) is not None


def _checked(config: Any, settings: dict[str, Any]) -> dict[str, Any]:
    known = _setting_names(config)
    for name, value in settings.items():
        if name not in known:
            raise UserError(f"config.{name}: unknown setting; {suggest(name, known, 'see RLlib')}")
        if _NAMES_CODE.fullmatch(name) and isinstance(value, str) and ":" in value:
            settings[name] = making.resolve(f"config.{name}", value)
    if isinstance(settings.get("n_step"), list):  # A range, which RLlib knows only as a tuple.
        settings["n_step"] = tuple(settings["n_step"])
    if "train_batch_size" in settings:  # Some algorithms would silently ignore the older name.
        settings.setdefault("train_batch_size_per_learner", settings["train_batch_size"])
    return settings


def _own_policy(agent: Any, *_: Any, **__: Any) -> str:
    return str(agent)


def _assign_policies(
    config: Any, settings: dict[str, Any], agents: dict[Any, Any]
) -> dict[Any, str]:
    if None in agents:
        return {None: DEFAULT_MODULE_ID}
    mapping = settings.pop("policy_mapping_fn", _own_policy)
    settings.pop("policies", None)  # They follow from the mapping.
    policy_of = {agent: mapping(agent, None) for agent in agents}
    config.multi_agent(policies=set(policy_of.values()), policy_mapping_fn=mapping)
    if buffer := getattr(config, "replay_buffer_config", None):
        buffer["type"] = "MultiAgent" + buffer["type"]
    return policy_of


def _choose_modules(setup: Setup, own_module: Any) -> None:
    config, specs = setup.config, {}
    for policy, each in setup.encodings.items():
        module = own_module or config.get_default_rl_module_spec().module_class
        if each.mask_size:
            if module not in MASKED or each.actions != spaces.Discrete(each.mask_size):
                raise UserError(
                    "action_mask needs PPO, APPO, IMPALA or DQN, and a Discrete action space with "
                    "one entry of the mask for each action; otherwise bring a `config.rl_module`"
                )
            module = MASKED[module]
        specs[policy] = RLModuleSpec(module, each.space, each.actions)
    many = config.is_multi_agent
    config.rl_module(
        rl_module_spec=MultiRLModuleSpec(rl_module_specs=specs)
        if many
        else specs[DEFAULT_MODULE_ID]
    )


def _add_filter(setup: Setup, name: str) -> None:
    if name == "NoFilter":
        return
    each = setup.encodings.get(DEFAULT_MODULE_ID)
    if name != "MeanStdFilter" or each is None or not isinstance(each.space, spaces.Box):
        raise UserError(
            "config.observation_filter: must be NoFilter or MeanStdFilter, and the latter needs "
            "a single agent whose network takes a Box"
        )
    setup.config.env_runners(env_to_module_connector=partial(_normalize, each.mask_size))


def _normalize(mask_size: int, *_: Any, **__: Any) -> Normalize:
    return Normalize(untouched=mask_size)


def _place_learners(config: Any, gpus: int) -> None:
    """One learner for each of the head's GPUs. Together they take the batch that the spec set."""
    learners = gpus if gpus > 1 else 0
    if learners:
        config.train_batch_size_per_learner = config.train_batch_size_per_learner // learners
        config.minibatch_size = config.minibatch_size and config.minibatch_size // learners
    config.learners(
        num_learners=learners, num_gpus_per_learner=min(gpus, 1), num_cpus_per_learner=0
    )


def names_by_algorithm() -> dict[str, list[str]]:
    names = {name: _setting_names(_default_config(name)) for name in ALGORITHMS}
    shared = set.intersection(*names.values())
    return {"*": sorted(shared)} | {name: sorted(own - shared) for name, own in names.items()}


if __name__ == "__main__":
    print(json.dumps(names_by_algorithm(), indent=0))
