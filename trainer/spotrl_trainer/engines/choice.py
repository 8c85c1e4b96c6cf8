"""Chooses a run's engine. RLlib takes seconds to import, so only a run that needs it does."""

from collections.abc import Set

from spotrl_contract.spec.schema.model import Spec
from spotrl_trainer.engines import fitting, task
from spotrl_trainer.engines.arrays import engine as arrays
from spotrl_trainer.engines.arrays.setup import ArraySetup, obstacles
from spotrl_trainer.engines.setup import Setup
from spotrl_trainer.engines.task import Task
from spotrl_trainer.envs.spaces import encoding, versions
from spotrl_trainer.errors import MisfitError
from spotrl_trainer.rollout.sampler import Policy

# All that the array engine's policy has ever held. RLlib's also has counters.
_IN_ARRAY_POLICY = {encoding.KEY, "weights", "obs_rms", "rl_module", "env_to_module_connector"}


def describe(spec: Spec, version: int = versions.NEWEST, screening: bool = True) -> Task:
    return task.describe(spec, _family_of, version, screening)


def choose(
    task: Task, gpus: int = 0, saved_by: str | None = None, changed: Set[str] = frozenset()
) -> Setup:
    """A run stays with the engine that wrote its checkpoint. A new one is told which, and why."""
    # A run on arrays may be resumed on several GPUs, and then uses one.
    if saved_by == arrays.NAME and changed and (obstacle := next(obstacles(task, 0), None)):
        raise MisfitError(f"it is the array engine's, which cannot honour {obstacle}")
    if saved_by:
        return ArraySetup(task, gpus) if saved_by == arrays.NAME else _on_rllib(task, gpus)
    if obstacle := next(obstacles(task, gpus), None):
        setup = _on_rllib(task, gpus)
        task.notes.append(f"it trains on RLlib's own, slower engine, because of {obstacle}")
        return setup
    task.notes.append("it trains on the array engine")
    return ArraySetup(task, gpus)


def for_policy(spec: Spec, policy: Policy) -> Setup:
    """The engine that trained it or, if it is empty, the one that would."""
    saved_by = (arrays.NAME if policy.keys() <= _IN_ARRAY_POLICY else "rllib") if policy else None
    return choose(describe(spec, encoding.version_of(policy), screening=False), 0, saved_by)


def _family_of(spec: Spec) -> fitting.Family:
    if spec.algorithm in fitting.FAMILIES and spec.config.get("rl_module") is None:
        return fitting.FAMILIES[spec.algorithm]
    from spotrl_trainer.engines.rllib import modules

    return modules.family_of(spec)


def _on_rllib(task: Task, gpus: int) -> Setup:
    from spotrl_trainer.engines.rllib.setup import RLlibSetup

    return RLlibSetup(task, gpus)
