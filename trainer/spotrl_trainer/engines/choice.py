"""Chooses a run's engine. Runners import this too, to have either one's worker ready."""

from collections.abc import Callable, Set
from dataclasses import dataclass

from spotrl_trainer.engines.arrays import choice
from spotrl_trainer.engines.arrays import engine as arrays
from spotrl_trainer.engines.rllib import engine as rllib
from spotrl_trainer.engines.rllib.configuration import Setup
from spotrl_trainer.errors import MisfitError
from spotrl_trainer.rollout.sampler import Plan, Sampler
from spotrl_trainer.train.engine import Engine


@dataclass(frozen=True)
class Choice:
    plan: Callable[[Setup], Plan]
    build: Callable[[Setup, Sampler], Engine]


ARRAYS = Choice(arrays.plan, arrays.ArrayEngine)
RLLIB = Choice(rllib.plan, rllib.RLlibEngine)


def choose(setup: Setup, saved_by: str | None, changed: Set[str] = frozenset()) -> Choice:
    """A run stays with the engine that wrote its checkpoint. A new one is told which, and why."""
    if saved_by == arrays.NAME and changed and (obstacle := choice.obstacle(setup, resuming=True)):
        raise MisfitError(f"it is the array engine's, which cannot honour {obstacle}")
    if saved_by:
        return ARRAYS if saved_by == arrays.NAME else RLLIB
    if obstacle := choice.obstacle(setup):
        setup.notes.append(f"it trains on RLlib's own, slower engine, because of {obstacle}")
        return RLLIB
    setup.notes.append("it trains on the array engine")
    return ARRAYS
