"""The seam between the loop and a way of learning. An engine knows nothing of the bucket."""

from collections.abc import Iterable, Set
from dataclasses import dataclass
from typing import Any, Protocol

from spotrl_contract.spec.choices import Choices
from spotrl_trainer.envs.results import Result
from spotrl_trainer.rollout.sampler import Policy
from spotrl_trainer.serialization import Format
from spotrl_trainer.session.checkpoints.files import State

Measures = dict[str, dict[str, float]]  # An iteration's "losses", and any other groups.


@dataclass(frozen=True)
class About:
    name: str
    version: str
    format: Format  # Of its checkpoints and its replay log.
    spaces: str  # In words. A warm start needs the same.
    notes: list[str]  # For the user, at the start of a run.
    envs_per_runner: int
    recent_episodes: int  # How many the reported return is the mean of.
    replay_capacity: int  # In steps, or 0 without a buffer.
    choices: Choices | None = None


class Observer(Protocol):
    """The loop's part in an iteration. The `while_` methods may raise, to abandon it."""

    @property
    def share_done(self) -> float:
        """Of the way to the nearest stop rule that can be counted."""

    def while_sampling(self) -> None: ...

    def while_learning(self) -> None:
        """Between two updates, where the engine's state can be saved."""

    def keep(self, chunk: Any, steps: int) -> None:
        """What is about to enter the replay buffer. `restore` is given it back."""

    def recent(self, results: list[Result]) -> list[Result]:
        """The episodes whose means are reported, once this iteration's `results` are counted."""


class Engine(Protocol):
    about: About

    def iterate(self, observer: Observer) -> Measures:
        """Samples and learns, or stops short at OutOfTime. Raises UserError if it has diverged."""

    def evaluate(self, episodes: int, observer: Observer) -> list[Result]: ...

    def policy(self) -> Policy:
        """What acts, as the export takes it."""

    def save(self) -> State:
        """All but the replay buffer's steps, on the CPU. Raises UserError if it is not finite."""

    def restore(self, state: State, chunks: Iterable[Any | None], changed: Set[str]) -> None:
        """Into an engine that has not trained. None stands for chunks that are lost.

        The spec's `changed` keys overrule the state. Raises MisfitError if they cannot.
        """

    def warm_start(self, state: State) -> None:
        """Takes another run's weights and filters, and nothing of its progress."""
