"""Who acts in an environment without an engine: a user's rule, or random play."""

import copy
import inspect
import runpy
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from spotrl_trainer.envs import making, seeding
from spotrl_trainer.envs.spaces import conforming
from spotrl_trainer.envs.spaces.actions import Actions
from spotrl_trainer.envs.spaces.leaves import MASK, Space
from spotrl_trainer.errors import BaselineError, UserError

_RULES_DRAWS = 100  # A stream that no other player has.


@dataclass(frozen=True)
class Seat:
    """One agent's place in one episode."""

    agent: Any  # A single agent is named None.
    observations: Space
    actions: Space
    mask_is_added: bool
    seed: int  # Of the episode.

    def generator(self, stream: int = 0) -> np.random.Generator:
        """Seeded differently from the environment's, or both would draw the same numbers."""
        return np.random.default_rng([1 + stream, self.seed, *str(self.agent).encode()])

    def as_given(self, observation: Any) -> Any:
        """Without a mask that spotrl has added."""
        if not self.mask_is_added:
            return observation
        own = {key: value for key, value in observation.items() if key != MASK}
        return own["observation"] if list(own) == ["observation"] else own


Act = Callable[[Any], Any]  # From an observation to an action.
Player = Callable[[Seat], Act]


@dataclass(frozen=True)
class RandomPlay:
    """Uniform over what is allowed. An amount without bounds is normal."""

    stream: int = 0

    def __call__(self, seat: Seat) -> Act:
        actions, generator = Actions(seat.actions), seat.generator(self.stream)
        space = copy.deepcopy(actions.space)
        space.seed(int(generator.integers(2**31)))

        def act(observation: Any) -> Any:
            if (allowed := actions.allowed(seat.observations, observation)) is None:
                return actions.decode(space.sample())
            return actions.best(generator.random(actions.mask_size) + allowed)

        return act


class Rule:
    """A function from an observation to an action, or a class that is made for each episode."""

    def __init__(self, key: str, name: str) -> None:
        """`name` is `module:name` or `file.py:name`, and `key` says where the user gave it."""
        self._label = f"{key}: {name}"
        place, _, inner = name.rpartition(":")
        try:
            is_file = place.endswith(".py")
            self._found = runpy.run_path(place)[inner] if is_file else making.resolve(key, name)
        except UserError as error:
            raise BaselineError(str(error)) from error
        except Exception as error:
            raise self._raised(error, "cannot be loaded:") from error

    def __call__(self, seat: Seat) -> Act:
        actions = Actions(seat.actions)
        own_generators = seeding.apart(int(seat.generator(_RULES_DRAWS).integers(2**32)))
        try:
            with own_generators():
                rule = self._found() if inspect.isclass(self._found) else self._found
                getattr(rule, "reset", lambda: None)()
        except Exception as error:
            raise self._raised(error) from error
        if not callable(decide := getattr(rule, "act", rule)):
            needs = "a function of the observation, or a class with `act(observation)`"
            raise BaselineError(f"{self._label} must be {needs}")

        def act(observation: Any) -> Any:
            try:
                with own_generators():
                    action = decide(copy.deepcopy(seat.as_given(observation)))
            except Exception as error:
                raise self._raised(error) from error
            action = self._conforming(seat.actions, action)
            allowed = (
                None if seat.mask_is_added else actions.allowed(seat.observations, observation)
            )
            if allowed is not None and actions.forbids(allowed, actions.encode(action)):
                raise BaselineError(f"{self._label} gave {action}, which the mask forbids")
            return action

        return act

    def _conforming(self, space: Space, action: Any) -> Any:
        try:
            with np.errstate(over="ignore"):
                typed = conforming.observation(space, action)
        except conforming.MismatchError:
            typed = None
        if typed is None or not space.contains(typed):
            shown = action.tolist() if isinstance(action, np.ndarray | np.generic) else action
            outside = f"{shown!r:.200}, which is outside the action space {space}"
            raise BaselineError(f"{self._label} gave {outside}")
        return typed

    def _raised(self, error: Exception, verb: str = "raised") -> BaselineError:
        details = "".join(traceback.format_exception(error))
        return BaselineError(f"{self._label} {verb} {type(error).__name__}: {error}", details)
