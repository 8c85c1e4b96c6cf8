"""Chooses a run's engine. RLlib takes seconds to import, so only a run that needs it does."""

from collections.abc import Set
from dataclasses import replace
from typing import Any

from spotrl_contract.spec.choices import Choices
from spotrl_contract.spec.schema.model import Spec
from spotrl_contract.spec.settings.algorithms import LAST_LR, PPOSettings
from spotrl_contract.spec.settings.rllib import arrays_only
from spotrl_trainer.engines import fitting, task
from spotrl_trainer.engines.arrays import engine as arrays
from spotrl_trainer.engines.arrays.setup import for_task, obstacles
from spotrl_trainer.engines.setup import Setup
from spotrl_trainer.engines.task import Task
from spotrl_trainer.envs.spaces import encoding, versions
from spotrl_trainer.errors import MisfitError, UserError
from spotrl_trainer.rollout.sampler import Policy
from spotrl_trainer.session.checkpoints.files import State

# All that the array engine's policy has ever held. RLlib's also has counters.
_IN_ARRAY_POLICY = {"weights", "obs_rms", "policies", "rl_module", "env_to_module_connector"}


def describe(
    spec: Spec,
    version: int = versions.NEWEST,
    screening: bool = True,
    choices: Choices | None = None,
) -> Task:
    return task.describe(spec, choices, _family_of, version, screening)


def choose(
    task: Task,
    gpus: int = 0,
    saved_by: str | None = None,
    changed: Set[str] = frozenset(),
    source: State | None = None,
) -> Setup:
    """A run stays with the engine that wrote its checkpoint. A new one is told which, and why.

    `source` is a warm start's checkpoint.
    """
    # A run on arrays may be resumed on several GPUs, and then uses one.
    if saved_by == arrays.NAME and changed and (obstacle := next(obstacles(task, 0), None)):
        raise MisfitError(f"it is the array engine's, which cannot honour {obstacle}")
    if saved_by:
        return for_task(task, gpus) if saved_by == arrays.NAME else _on_rllib(task, gpus)
    # The engines lay out the weights of teams and of LSTMs differently.
    is_bound = source and (None not in task.by_agent or task.network.get("use_lstm"))
    obstacle = next(obstacles(task, 0 if task.spec.self_play else gpus), None)
    if is_bound and source and "rllib" in source:
        obstacle = obstacle or "its warm start"
    elif is_bound and obstacle:
        raise UserError(
            f"warm_start: its weights fit only the array engine, which lacks {obstacle}"
        )
    if obstacle and task.spec.self_play:
        raise UserError(f"self_play: needs the array engine, which cannot honour {obstacle}")
    if obstacle:
        setup = _on_rllib(task, gpus)
        task.notes.append(f"it trains on RLlib's own, slower engine, because of {obstacle}")
        return setup
    task.notes.append("it trains on the array engine")
    return for_task(task, gpus)


def for_policy(spec: Spec, policy: Policy) -> Setup:
    """The engine that trained it or, if it has no weights, the one that would."""
    own = policy.keys() - {encoding.KEY, task.CHOICES}
    saved_by = (arrays.NAME if own <= _IN_ARRAY_POLICY else "rllib") if own else None
    described = describe(spec, encoding.version_of(policy), False, choices_in(policy))
    return choose(described, 0, saved_by)


def choices_in(saved: State) -> Choices | None:
    return Choices.model_validate(saved[task.CHOICES]) if task.CHOICES in saved else None


def _family_of(spec: Spec) -> fitting.Family:
    if spec.algorithm in fitting.FAMILIES and spec.config.get("rl_module") is None:
        return fitting.FAMILIES[spec.algorithm]
    from spotrl_trainer.engines.rllib import modules

    return modules.family_of(spec)


def _on_rllib(task: Task, gpus: int) -> Setup:
    from spotrl_trainer.engines.rllib.setup import RLlibSetup

    return RLlibSetup(_without_array_settings(task), gpus)


def _without_array_settings(task: Task) -> Task:
    """Those that were chosen give way. Those that the user has set are refused."""
    lacking, usual = arrays_only(task.spec.algorithm), PPOSettings.of({})
    for name in lacking:
        if name in task.given and task.given[name] != getattr(usual, name):
            why = next(obstacles(task, 0), "the primary's several GPUs")
            raise UserError(f"config.{name}: RLlib's engine lacks it, and is needed for {why}")
    choices, steps = task.choices, task.choices and task.choices.env_steps

    def portable(settings: dict[str, Any]) -> dict[str, Any]:
        kept = {name: value for name, value in settings.items() if name not in lacking}
        if steps and settings.get("anneal_lr") and "lr" in kept:
            kept["lr"] = [[0, kept["lr"]], [steps, float(f"{kept['lr'] * LAST_LR:.3g}")]]
        return kept

    spec = task.spec.model_copy(update={"config": portable(task.spec.config)})
    choices = choices and choices.model_copy(update={"config": portable(choices.config)})
    return replace(task, spec=spec, choices=choices)
