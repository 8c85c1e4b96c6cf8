"""A runner's copy of one policy: its network, its filter, and the scale of its rewards."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spotrl_trainer.engines.arrays.algorithms.base import Algorithm, Batch
from spotrl_trainer.engines.arrays.buffers.rollout import Array, Rollout, as_inputs
from spotrl_trainer.engines.arrays.recipe import Recipe
from spotrl_trainer.envs import games
from spotrl_trainer.envs.normalize import rewards
from spotrl_trainer.envs.normalize.observation_filter import Filter, RunningMeanStd
from spotrl_trainer.envs.players import Act, Seat
from spotrl_trainer.rollout.sampler import Policy


class Acting:
    """It is also a `Player`, which does not explore."""

    def __init__(self, recipe: Recipe, algorithm: Algorithm[Any] | None = None) -> None:
        self.recipe = recipe
        self.algorithm = algorithm or recipe.build("cpu")
        self.filter = Filter()
        self._rewards = rewards.Rewards(recipe.settings, replays=not recipe.kind.on_policy)
        self._return_rms = RunningMeanStd()

    def load(self, policy: Policy) -> None:
        self.algorithm.runner_weights.values.numpy()[:] = policy["weights"]
        self.algorithm.schedule(policy["steps"], policy["share_done"])
        self.filter = Filter(policy["obs_rms"], self.recipe.encoding.observations.mask_size)
        self._return_rms = policy["return_rms"]

    def filtered(self, raw: Array, learn: bool = True) -> Array:
        return self.filter(raw, learn) if self.recipe.filtered else raw

    def first_states(self, count: int) -> Tensor:
        return torch.zeros(count, self.algorithm.state_size)

    @torch.no_grad()
    def act(self, obs: Array, states: Tensor, steps: int | None = None) -> tuple[Batch, Tensor]:
        """On filtered observations."""
        return self.algorithm.act(as_inputs(torch.from_numpy(obs)), states, steps)

    def finished(self, rollout: Rollout) -> tuple[Rollout, RunningMeanStd, RunningMeanStd]:
        """With the rewards to learn from; and its observations' and returns' moments."""
        rows = 0 if len(rollout.rewards) == 1 else slice(None)  # Scalars are ten times faster.
        streams = {"all": (rollout.rewards[rows].T, rollout.done[rows].T)}
        changed, return_rms = self._rewards.changed(streams, self._return_rms)
        rollout = replace(rollout, rewards=np.atleast_2d(changed["all"].T))
        return rollout, self.filter.new, return_rms

    def __call__(self, seat: Seat, mixes: bool = False) -> Act:
        """If it `mixes`, it draws each choice just as an exported model's player does."""
        states, generator = self.first_states(1), seat.generator(games.DRAWS)

        def act(observation: Any) -> Any:
            nonlocal states
            raw = self.recipe.encoding.observations.encode(observation)[None]
            outputs, states = self.act(
                self.filtered(raw, learn=False), states, 0 if mixes else None
            )
            if mixes:
                probabilities = outputs["dist_inputs"][0].softmax(0).numpy()
                return self.recipe.decode(np.array([[games.drawn(probabilities, generator)]]))[0]
            return self.recipe.decode(outputs["actions"].numpy())[0]

        return act
