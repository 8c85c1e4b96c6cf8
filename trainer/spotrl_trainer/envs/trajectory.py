"""A record of play in the user's own terms: raw observations, and the actions taken on them."""

import copy
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from spotrl_trainer.envs.episodes import Step


@dataclass
class Trajectory:
    """What a served model would be given, and what the trained policy did about it."""

    most_steps: int
    # By agent: whether it is the first of an episode, the raw observation, and the action.
    steps: dict[Any, list[tuple[bool, Any, Any]]] = field(default_factory=lambda: defaultdict(list))
    returns: list[float] = field(default_factory=list)
    count: int = 0
    render: Callable[[], Any] = lambda: None  # The environment's, once play has begun.

    def begin(self, observations: dict[Any, Any]) -> None:
        self._seen, self._return = copy.deepcopy(observations), 0.0
        self._acted: set[Any] = set()

    def add(self, step: Step) -> None:
        if not step.number:
            self.begin({})
        self._seen |= step.observations
        reward, ended = float(sum(step.rewards.values())), step.terminated or step.truncated
        self.step(step.actions, {}, reward, ended)

    def step(self, actions: dict[Any, Any], observations: Any, reward: float, ended: bool) -> None:
        for agent, action in actions.items():
            if len(self.steps[agent]) < self.most_steps:
                self.steps[agent].append((agent not in self._acted, self._seen[agent], action))
        self._acted |= actions.keys()
        self._seen |= copy.deepcopy(observations)
        self._return, self.count = self._return + reward, self.count + 1
        if ended:
            self.returns.append(self._return)
