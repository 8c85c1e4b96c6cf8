"""What random play shows to be amiss in an environment."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from spotrl_contract.text import figure
from spotrl_trainer.envs import making
from spotrl_trainer.envs.episodes import Episode, Step
from spotrl_trainer.envs.spaces import leaves
from spotrl_trainer.envs.spaces.leaves import Path, Space
from spotrl_trainer.train.diagnosis import Finding, never_ends

_LEAST_STEPS = 100  # For anything to be called constant.
_LONGEST_EPISODE = 5000  # That is taken for one that has not yet ended.
_MOST_NAMED = 3


class Watch:
    """A watcher of one agent's play: of several, the first to act."""

    def __init__(self) -> None:
        self.agent: Any = None
        self.rewards: list[float] = []
        self.spaces: tuple[Space, Space] | None = None
        self.ranges: dict[Path, tuple[Any, Any]] = {}  # Each leaf's least and greatest values.

    def __call__(self, env: Any, step: Step) -> None:
        if not self.spaces:
            self.agent = next(iter(step.actions))
            self.spaces = making.agent_spaces(env)[self.agent]
            self.ranges = dict.fromkeys(leaves.of(self.spaces[0]), (np.inf, -np.inf))
        self.rewards.append(step.rewards.get(self.agent, 0))
        if self.agent not in step.observations:
            return
        for path, (low, high) in self.ranges.items():
            value = leaves.at(step.observations[self.agent], path)
            self.ranges[path] = np.minimum(low, value), np.maximum(high, value)


def findings(watch: Watch, played: list[Episode], other: Watch) -> Iterator[Finding]:
    """`other` has watched the first of the same episodes, with other actions."""
    steps, ended = len(watch.rewards), [episode.total for episode in played if not episode.was_cut]
    if not watch.spaces:
        return
    yield from _outside(watch, watch.spaces[0])
    if steps < _LEAST_STEPS:
        return
    yield from _constant(watch, steps)
    if not ended and steps >= _LONGEST_EPISODE:
        yield "endless", never_ends(steps)
    both = min(steps, len(other.rewards))
    ours, theirs = watch.rewards[:both], other.rewards[:both]
    if len(set(watch.rewards)) == 1 and len(set(ended)) <= 1:
        message = (
            f"the reward never varies: it was {figure(watch.rewards[0])} at each of {steps:,} "
            "random steps, so a goal, if there is one, is never met. Check `step`; reward "
            "progress towards the goal; or start from a rule, with `warm_start: {imitate: "
            "module:function}`"
        )
        yield "reward", message
    elif both >= _LEAST_STEPS and ours == theirs and len(set(ours)) > 1:
        message = (
            "actions have no effect: two random policies got the same reward at each of "
            f"{both:,} steps of the same episodes. Check that `step` uses its action, in the "
            "units of the action space"
        )
        yield "actions", message


def _elements(path: Path, where: Any) -> list[str]:
    name = leaves.dotted("observation", *path)
    return [name + (str(index) if index else "") for index in np.argwhere(where)[:100].tolist()]


def _constant(watch: Watch, steps: int) -> Iterator[Finding]:
    """Parts of a picture or a board are often still."""
    ranges = {path: both for path, both in watch.ranges.items() if not leaves.is_mask(path)}
    still = {path: low == high for path, (low, high) in ranges.items()}
    names = [n for path, own in still.items() if own.ndim < 2 for n in _elements(path, own)]
    what = ", ".join(names[:_MOST_NAMED]) + (" and others" if names[_MOST_NAMED:] else "")
    if all(own.all() for own in still.values()):
        what = "all of it"
    if what:
        evidence = f"{what} never changed in {steps:,} random steps"
        remedy = "Check that `step` returns the new state"
        yield "constant", f"the observation is constant: {evidence}. {remedy}"


def _outside(watch: Watch, space: Space) -> Iterator[Finding]:
    for path, leaf in leaves.of(space).items():
        low, high = watch.ranges[path]
        if not isinstance(leaf, spaces.Box):
            continue
        slack = 1e-6 * np.maximum(abs(low), abs(high))
        if (outside := (low < leaf.low - slack) | (high > leaf.high + slack)).any():
            at = tuple(np.argwhere(outside)[0])
            message = (
                f"the observation is outside its space: {_elements(path, outside)[0]} ran from "
                f"{figure(low[at])} to {figure(high[at])}, and is declared from "
                f"{figure(leaf.low[at])} to {figure(leaf.high[at])}. Check its units, and the "
                "order of the observation's parts"
            )
            yield "outside", message
            return
