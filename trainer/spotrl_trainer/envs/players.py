"""Who acts in an environment without an engine: a user's rule, or random play."""

import copy
import inspect
import runpy
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from spotrl_trainer.envs import making
from spotrl_trainer.envs.spaces import conforming, leaves
from spotrl_trainer.envs.spaces.actions import Actions
from spotrl_trainer.envs.spaces.leaves import MASK, Space
from spotrl_trainer.errors import BaselineError, UserError


@dataclass(frozen=True)
class Seat:
    """One agent's place in one episode."""

    agent: Any  # A single agent is named None.
    observations: Space
    actions: Space
    mask_is_added: bool
    seed: int  # Of the episode.

    def generator(self, stream: int = 0) -> np.random.Generator:
        """Apart from the environment's own, or a player would draw just what the episode does."""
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
        masks = [path for path in leaves.of(seat.observations) if leaves.is_mask(path)]
        space = copy.deepcopy(actions.space)
        space.seed(int(generator.integers(2**31)))
        counts = [count for leaf in actions.leaves.values() for count in leaf.counts]

        def act(observation: Any) -> Any:
            allowed = [np.ravel(leaves.at(observation, path)) for path in masks]
            if not allowed or sum(map(len, allowed)) != actions.mask_size:
                return actions.decode(space.sample())
            scores = generator.random(actions.mask_size) + (np.concatenate(allowed) > 0.5)
            parts = np.split(scores, np.cumsum(counts)[:-1])
            return actions.decode(np.array([part.argmax() for part in parts]))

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
        try:
            rule = self._found() if inspect.isclass(self._found) else self._found
            getattr(rule, "reset", lambda: None)()
        except Exception as error:
            raise self._raised(error) from error
        if not callable(decide := getattr(rule, "act", rule)):
            needs = "a function of the observation, or a class with `act(observation)`"
            raise BaselineError(f"{self._label} must be {needs}")

        def act(observation: Any) -> Any:
            try:
                action = decide(copy.deepcopy(seat.as_given(observation)))
            except Exception as error:
                raise self._raised(error) from error
            return self._conforming(seat.actions, action)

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
