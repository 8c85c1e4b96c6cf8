"""What a process that must not make the environment knows of it, and what stands in for it."""

import copy
import itertools
import pickle
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import gymnasium as gym

from spotrl_trainer import serialization
from spotrl_trainer.envs.agents import ALL, Agents, ByAgent
from spotrl_trainer.envs.spaces.leaves import MASK, Space

_FILE = "environment"
_KEPT_EVERY = 13  # Steps.
_MOST_KEPT = 256
_LEAST_KEPT = 8
_KEPT_BYTES = 1024**2

Moment = tuple[ByAgent, ByAgent]  # Observations as the environment gave them, and any masks.

_unsent: deque[Moment] = deque(maxlen=_MOST_KEPT)


@dataclass(frozen=True)
class EnvSnapshot:
    spaces: dict[Any, tuple[Space, Space]]
    first: Moment  # Its masks decide whether the networks take any.
    kept: list[Moment] = field(default_factory=list)  # From training, newest last.
    taken_over: list[str] = field(default_factory=list)  # Wrappers that spotrl's filters replace.

    def with_more(self, moments: list[Moment]) -> Self:
        most = min(max(_KEPT_BYTES // len(pickle.dumps(self.first)), _LEAST_KEPT), _MOST_KEPT)
        return replace(self, kept=[*self.kept, *moments][-most:])

    def write(self, folder: Path, form: serialization.Format) -> None:
        serialization.write(folder, _FILE, vars(self), form)

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        is_there = any(folder.glob(f"{_FILE}.*"))
        return cls(**serialization.read(folder, _FILE)) if is_there else None

    def stand_in(self) -> Any:
        """An environment that ignores actions, replays the kept observations, and rewards 0."""
        return _One(self) if None in self.spaces else _Several(self)


def keep_from(env: Any, mask_of: Callable[[Any], ByAgent]) -> None:
    """Wraps its `step`, to keep a sample of observations for `take_kept`."""
    step, count = env.step, itertools.count()

    def keeping(action: Any) -> Any:
        result = step(action)
        if next(count) % _KEPT_EVERY == 0 and (obs := by_agent(env, result[0])):
            _unsent.append(copy.deepcopy((obs, mask_of(result[4]))))
        return result

    env.step = keeping


def take_kept() -> list[Moment]:
    return [_unsent.popleft() for _ in range(len(_unsent))]


def by_agent(env: Any, value: Any) -> ByAgent:
    return dict(value) if isinstance(env, Agents) else {None: value}


class _Several:
    def __init__(self, snapshot: EnvSnapshot) -> None:
        self.agents = self.possible_agents = list(snapshot.spaces)
        self._snapshot = snapshot

    def get_observation_space(self, agent: Any) -> Space:
        return self._snapshot.spaces[agent][0]

    def get_action_space(self, agent: Any) -> Space:
        return self._snapshot.spaces[agent][1]

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        # Until training has kept some, a trial export still needs steps to take.
        self._coming = deque(self._snapshot.kept or [self._snapshot.first] * _LEAST_KEPT)
        return _obs_and_infos(self._snapshot.first)

    def step(self, actions: ByAgent) -> Any:
        obs, infos = _obs_and_infos(self._coming.popleft())
        return obs, dict.fromkeys(obs, 0.0), {ALL: False}, {ALL: not self._coming}, infos

    def render(self) -> None: ...

    def close(self) -> None: ...


class _One(gym.Env[Any, Any]):
    def __init__(self, snapshot: EnvSnapshot) -> None:
        self.observation_space, self.action_space = snapshot.spaces[None]
        self._replay = _Several(snapshot)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        obs, infos = self._replay.reset()
        return obs[None], infos[None]

    def step(self, action: Any) -> Any:
        obs, _, _, truncated, infos = self._replay.step({None: action})
        return obs[None], 0.0, False, truncated[ALL], infos[None]


def _obs_and_infos(moment: Moment) -> tuple[ByAgent, ByAgent]:
    obs, masks = copy.deepcopy(moment)
    return obs, {a: {MASK: masks[a]} if masks.get(a) is not None else {} for a in obs}
