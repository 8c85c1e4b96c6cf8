"""The seam between an engine and the machines: a batch of so many steps from these weights."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Protocol, Self

from spotrl_contract.spec.schema.model import Spec
from spotrl_trainer.envs.env_snapshot import EnvSnapshot, Moment
from spotrl_trainer.envs.results import Result
from spotrl_trainer.rollout.crashes import Crashes

_MOST_RUNNERS = 10_000
_WATCH_MARGIN = timedelta(seconds=10)

Policy = dict[str, Any]  # An engine's weights and filters.


class OutOfTime(BaseException):
    """`stop.time` is up. Not an Exception, so that neither RLlib nor a callback swallows it."""


@dataclass(frozen=True)
class RolloutFragment:
    """One runner's part of a batch."""

    data: Any  # Only the engine whose worker made it knows its form.
    steps: int
    results: list[Result]
    seconds: float = 0
    kept: list[Moment] = field(default_factory=list)  # For a head that never sees the environment.


class Worker(Protocol):
    """What an engine has each runner do."""

    def sample(self, policy: Policy, steps: int, **options: Any) -> RolloutFragment:
        """At least this many, going on with the episodes of the last fragment."""

    def evaluate(self, policy: Policy, episodes: int, /) -> Iterator[list[Result]]:
        """Without exploration. It yields often, and so shows that it does not hang."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Plan:
    """How an engine wants to be sampled for."""

    make_worker: Callable[[int, int | None], Worker]  # From the runner's number, and a seed.
    most_runners: int
    env_timeout_s: float
    envs: int = 1  # That a worker steps together.
    cpus_each: float = 1
    whole_episodes: bool = False
    streaming: bool = False  # Runners never wait for the learner, and each sends whole batches.
    backlog: int = 0  # A runner goes on while no more than so many of its fragments are waiting.
    seed: int | None = None

    @classmethod
    def of(
        cls, spec: Spec, make_worker: Callable[..., Worker], fragment_length: int, **fields: Any
    ) -> Self:
        # More runners than this would never all have a step to take.
        useful = _MOST_RUNNERS if fields["streaming"] else fragment_length
        most_runners = min(spec.config.get("num_env_runners") or useful, max(useful, 2))
        return cls(make_worker, most_runners, patience_s(spec, fields["envs"]), **fields)


@dataclass
class Sampled:
    """The batches of one iteration."""

    steps_by_node: Counter[str] = field(default_factory=Counter)
    results: list[Result] = field(default_factory=list)
    sampling_s: float = 0  # How long the learner waited.
    runner_s: float = 0  # How long all runners worked.


class Sampler(Protocol):
    """`poll` is called throughout a wait, and may raise to abandon it."""

    crashes: Crashes
    snapshot: EnvSnapshot | None  # Of the environment, if the head only learns.
    until: float  # By the monotonic clock.

    @property
    def steps(self) -> int:
        """Those that have arrived in this iteration."""

    def sample(
        self, policy: Policy, steps: int, poll: Callable[[], None], **options: Any
    ) -> list[RolloutFragment]:
        """At least `steps`, and less than one step of each of a worker's environments more.

        At `until` it gives what it has. Asked after that, it raises OutOfTime.
        """

    def evaluate(self, policy: Policy, episodes: int, poll: Callable[[], None]) -> list[Result]: ...

    def end_iteration(self) -> Sampled: ...


def patience_s(spec: Spec, envs: int) -> float:
    """Before a runner counts as hung. A simulator's own watch comes first, as it can say more."""
    starting = (
        (spec.simulator.start_within * envs + _WATCH_MARGIN) if spec.simulator else timedelta()
    )
    return (spec.limits.env_timeout + starting).total_seconds()
