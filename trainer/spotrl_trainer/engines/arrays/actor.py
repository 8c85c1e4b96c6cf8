"""The array engine's side of an export: its own play of a checkpoint, and its modules."""

import random
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

from torch import Tensor

from spotrl_trainer.engines.arrays.acting import Acting
from spotrl_trainer.engines.arrays.recipe import Recipe
from spotrl_trainer.engines.inference import Inference, InferenceModule, drawn_env
from spotrl_trainer.envs import episodes
from spotrl_trainer.envs.agents import Agents
from spotrl_trainer.envs.env_spec import EnvSpec
from spotrl_trainer.envs.episodes import Episode
from spotrl_trainer.envs.normalize.observation_filter import Filter, RunningMeanStd
from spotrl_trainer.envs.players import Act, Seat
from spotrl_trainer.envs.trajectory import Trajectory
from spotrl_trainer.rollout.sampler import Policy


def acting_by(recipe: Recipe, policy: Policy) -> Acting:
    acting = Acting(recipe, recipe.networks().eval())
    acting.algorithm.set_weights(policy.get("weights", {}))
    obs_rms = RunningMeanStd.restored(policy.get("obs_rms", {}))
    acting.filter = Filter(obs_rms, recipe.encoding.observations.mask_size)
    return acting


@dataclass(frozen=True)
class ArrayActor:
    by_policy: dict[str, Acting]
    policy_of: dict[object, str]
    env: EnvSpec
    stand_in: Agents | None = None

    def inference_module(self, name: str) -> InferenceModule:
        return _ArrayInference(self.by_policy[name])

    def play(self, trajectory: Trajectory, seeds: Iterator[int]) -> Generator[None, None, None]:
        def player(seat: Seat) -> Act:
            return self.by_policy[self.policy_of[seat.agent]](seat)

        with closing(self.stand_in or self.env.make()) as env:
            trajectory.render = env.render
            while True:
                seed = next(seeds, random.randrange(2**31))
                for step in episodes.steps(self.env, env, player, Episode(0), seed):
                    trajectory.add(step)
                    yield

    def with_drawn_observations(self) -> "ArrayActor":
        encodings = {a: self.by_policy[name].recipe.encoding for a, name in self.policy_of.items()}
        return replace(self, stand_in=drawn_env(encodings))


class _ArrayInference(InferenceModule):
    def __init__(self, acting: Acting) -> None:
        recipe = acting.recipe
        shape = recipe.encoding.observations.space.shape or ()
        scaling = acting.filter.scaling(shape) if recipe.filtered else None
        super().__init__(scaling, recipe.settings.normalize_actions)
        self.extremes = acting.filter.known.extremes
        self.algorithm = acting.algorithm
        if acting.algorithm.state_size:
            size = acting.algorithm.settings.network.lstm_cell_size
            self.state_shapes = {"_h": [size], "_c": [size]}

    def forward(self, obs: Tensor, *states: Tensor) -> Inference:
        return self.algorithm.infer(obs, *states)
