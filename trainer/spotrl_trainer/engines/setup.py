"""A task together with the engine that will train it."""

import copy
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, ClassVar

from spotrl_contract.spec.schema.model import POLICY_RETURN
from spotrl_trainer.engines.inference import Actor
from spotrl_trainer.engines.task import Task
from spotrl_trainer.errors import UserError
from spotrl_trainer.rollout import vectorising
from spotrl_trainer.rollout.sampler import Plan, Policy, Sampler
from spotrl_trainer.train.engine import Engine


class Setup(ABC):
    needs_preflight: ClassVar[bool]  # Whether an export should be tried while training begins.
    needs_ray: ClassVar[bool]  # Even on one machine.

    def __init__(self, task: Task, policy_of: dict[Any, str]) -> None:
        self.task = task
        self.spec, self.notes = task.spec, task.notes
        self.policy_of = policy_of  # By agent.
        self.encodings = {policy_of[agent]: encoded for agent, encoded in task.by_agent.items()}
        self._require_named_policies()

    @abstractmethod
    def plan(self) -> Plan: ...

    @abstractmethod
    def engine(self, sampler: Sampler) -> Engine: ...

    @abstractmethod
    def actor(self, policy: Policy) -> Actor:
        """For what `Engine.policy` gave. With an empty one, the networks are untrained."""

    @property
    @abstractmethod
    def vectorisable_batch(self) -> int | None:
        """The batch's size, if more environments to a runner would leave learning as it is."""

    @abstractmethod
    def set_envs_per_runner(self, envs: int) -> None: ...

    def vectorise(
        self, chosen_before: int | None, cores: int, where: Callable[..., Any] = operator.call
    ) -> None:
        """`where` calls a function in a place where the environment can be made."""
        spec, batch = self.spec, self.vectorisable_batch
        if not batch or {"num_envs_per_env_runner", "rollout_fragment_length"} & spec.config.keys():
            return
        envs = chosen_before or 1
        measure = vectorising.measure_simulator if spec.simulator else vectorising.measure
        make_env = self.task.make_env
        measuring = partial(measure, lambda: make_env(copy.deepcopy(spec.env_config)))
        if chosen_before is None and (cost := where(measuring)):
            envs = vectorising.choose(cost, batch, vectorising.expected_runners(spec, cores))
            self.notes.append(
                f"a step takes {cost.step_s * 1000:.2f} ms and an environment "
                f"{max(cost.size_bytes, 0) / 2**20:.0f} MB, so each runner steps {envs} at once "
                "(config.num_envs_per_env_runner)"
            )
        elif chosen_before is None:
            self.notes.append(
                "two of these environments could not be shown to be independent, so each runner "
                "steps one; if they are, config.num_envs_per_env_runner may be much faster"
            )
        self.set_envs_per_runner(envs)

    def _require_named_policies(self) -> None:
        spec, is_single = self.spec, None in self.policy_of
        goals = (spec.stop and spec.stop.policy_return) or {}
        named = [("stop.policy_return", name) for name in goals]
        if (best_by := spec.checkpoint.best_by.removeprefix("-")).startswith(POLICY_RETURN):
            named.append(("checkpoint.best_by", best_by.removeprefix(POLICY_RETURN)))
        trained = spec.config.get("policies_to_train")
        if not is_single and isinstance(trained, list | tuple | set):
            named += [("config.policies_to_train", name) for name in trained]
        for key, name in named:
            if is_single:
                raise UserError(f"{key}: there is no policy {name}; the environment has one agent")
            if name not in self.encodings:
                have = ", ".join(self.encodings)
                raise UserError(f"{key}: there is no policy {name}; there are {have}")


def assign_policies(agents: Iterable[Any], mapping: Callable[..., str]) -> dict[Any, str]:
    policy_of = {agent: mapping(agent, None) for agent in agents}
    if any(mapping(agent, None) != policy_of[agent] for agent in list(policy_of) * 20):
        raise UserError("config.policy_mapping_fn: must give an agent the same policy every time")
    return policy_of


def own_policy(agent: Any, *_: Any, **__: Any) -> str:
    """The default `policy_mapping_fn`."""
    return str(agent)
