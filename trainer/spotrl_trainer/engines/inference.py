"""A trained policy as the export sees it, whichever engine trained it."""

import copy
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from torch import Tensor, nn

from spotrl_trainer.envs.agents import Agents
from spotrl_trainer.envs.env_snapshot import EnvSnapshot, Moment
from spotrl_trainer.envs.spaces.encoding import Encoding
from spotrl_trainer.envs.trajectory import Trajectory

_DRAWN_STEPS = 10


class Inference(NamedTuple):
    """It has either the `actions`, or the inputs of their distribution."""

    actions: Sequence[Tensor] = ()  # One for each leaf of the network's action space.
    dist_inputs: Tensor | None = None
    states: Sequence[Tensor] = ()


class InferenceModule(nn.Module):
    """`forward` takes encoded, standardised observations and any states, and gives `Inference`."""

    def __init__(self, scaling: tuple[Any, Any] | None, normalize_actions: bool) -> None:
        super().__init__()
        self.scaling = scaling  # The observation filter's mean and deviation.
        self.extremes: Any = None  # Of the encoded observations in training, if a filter saw them.
        self.normalize_actions = normalize_actions
        self.squashes = False  # Whether a Gaussian's mean goes through tanh.
        self.state_shapes: dict[str, list[int]] = {}  # By the suffix of each one's name.


class Actor(Protocol):
    """A checkpoint's policies."""

    def inference_module(self, name: str) -> InferenceModule: ...

    def play(self, trajectory: Trajectory, seeds: Iterator[int]) -> Generator[None, None, None]:
        """Without exploration, by the code that evaluates in training. It yields at each step."""

    def with_drawn_observations(self) -> "Actor":
        """The same policies, in an environment where every agent acts on random observations."""


def drawn_env(by_agent: dict[Any, Encoding]) -> Agents:
    """The environment of `Actor.with_drawn_observations`."""
    spaces = {a: (copy.deepcopy(e.observations.raw), e.actions.raw) for a, e in by_agent.items()}
    moments: list[Moment] = [
        ({agent: obs_space.sample() for agent, (obs_space, _) in spaces.items()}, {})
        for _ in range(_DRAWN_STEPS)
    ]
    return Agents(EnvSnapshot(spaces, moments[0], moments).stand_in(), {})
