"""A runner's copy of one policy: its network, and what normalises observations and rewards."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spotrl_trainer.engines.arrays.algorithms.base import Algorithm, Batch
from spotrl_trainer.engines.arrays.buffers.rollout import Array, Rollout, preprocess_obs
from spotrl_trainer.engines.arrays.recipe import Recipe
from spotrl_trainer.envs import games
from spotrl_trainer.envs.normalize import rewards
from spotrl_trainer.envs.normalize.observation_filter import Filter, RunningMeanStd
from spotrl_trainer.envs.players import Act, Seat
from spotrl_trainer.rollout.sampler import Policy


class Acting:
    """Called with a seat, it is a `Player`, which does not explore."""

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

    def normalize_obs(self, raw: Array, learn: bool = True) -> Array:
        return self.filter(raw, learn) if self.recipe.filtered else raw

    def initial_states(self, count: int) -> Tensor:
        return torch.zeros(count, self.algorithm.state_size)

    @torch.no_grad()
    def act(self, obs: Array, states: Tensor, steps: int | None = None) -> tuple[Batch, Tensor]:
        """Takes normalised observations. With `steps` it explores."""
        return self.algorithm.act(preprocess_obs(torch.from_numpy(obs)), states, steps)

    def normalize_rewards(self, rollout: Rollout) -> tuple[Rollout, RunningMeanStd, RunningMeanStd]:
        """Also returns the statistics of this rollout's observations and returns."""
        envs = 0 if len(rollout.rewards) == 1 else slice(None)  # Scalars are ten times faster.
        streams = {"all": (rollout.rewards[envs].T, rollout.done[envs].T)}
        changed, return_rms = self._rewards.changed(streams, self._return_rms)
        rollout = replace(rollout, rewards=np.atleast_2d(changed["all"].T))
        return rollout, self.filter.new, return_rms

    def __call__(self, seat: Seat, stochastic: bool = False) -> Act:
        """If `stochastic`, it samples each action just as an exported model's player does."""
        states, generator = self.initial_states(1), seat.generator(games.DRAWS)

        def act(observation: Any) -> Any:
            nonlocal states
            raw = self.recipe.encoding.observations.encode(observation)[None]
            obs = self.normalize_obs(raw, learn=False)
            outputs, states = self.act(obs, states, 0 if stochastic else None)
            if stochastic:
                probabilities = outputs["dist_inputs"][0].softmax(0).numpy()
                return self.recipe.decode(np.array([[games.drawn(probabilities, generator)]]))[0]
            return self.recipe.decode(outputs["actions"].numpy())[0]

        return act
