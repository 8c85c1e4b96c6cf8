"""The seam between the pool and the processes that runners are."""

from typing import Any, NamedTuple, Protocol

from spotrl_trainer.rollout.sampler import Policy


class Node(NamedTuple):
    id: str
    name: str
    cpus: float


class RunnerLostError(Exception):
    def __init__(self, cause: object, died: bool, out_of_memory: bool = False) -> None:
        """If `died` is False, the runner was only unreachable."""
        super().__init__(str(cause))
        self.died = died
        self.out_of_memory = out_of_memory


class Cluster(Protocol):
    head_id: str

    def nodes(self) -> list[Node]:
        """Those that are alive, and sample."""

    def spawn(self, node_id: str, index: int) -> Any:
        """Starts a `Runner`, and returns its handle."""

    def kill(self, runner: Any) -> None: ...

    def call(self, runner: Any, method: str, *arguments: Any, **options: Any) -> Any:
        """Returns a task at once. A runner carries its tasks out in order."""

    def finished(self, tasks: list[Any], wait_s: float) -> list[Any]:
        """Waits up to `wait_s` for the first to finish."""

    def result(self, task: Any) -> Any:
        """Raises RunnerLostError."""

    def share(self, policy: Policy) -> Any:
        """A reference that any number of calls can take in place of the policy."""
