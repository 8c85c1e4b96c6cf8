"""Runners as plain processes of one machine, which saves the seconds that Ray takes to start."""

import multiprocessing
import pickle
import sys
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from typing import Any

import cloudpickle

from spotrl_trainer.node.host import Host
from spotrl_trainer.rollout.cluster import Node, RunnerLostError
from spotrl_trainer.rollout.runner import Runner
from spotrl_trainer.rollout.sampler import Policy

_runner: Runner  # In a runner's process.


class LocalCluster:
    head_id = "head"

    def __init__(self, host: Host) -> None:
        self._node = Node(self.head_id, host.node, host.cpus)

    def nodes(self) -> list[Node]:
        return [self._node]

    def spawn(self, node_id: str, index: int) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), _start, (index,))

    def kill(self, runner: ProcessPoolExecutor) -> None:
        runner.shutdown(wait=False)

    def call(self, runner: Any, method: str, *arguments: Any, **options: Any) -> Any:
        try:
            return runner.submit(_call, method, cloudpickle.dumps((arguments, options)))
        except BrokenExecutor as error:  # It has died while idle.
            (task := Future[Any]()).set_exception(error)
            return task

    def finished(self, tasks: list[Any], wait_s: float) -> list[Any]:
        done, _ = wait(tasks, wait_s, FIRST_COMPLETED)
        return [task for task in tasks if task in done]

    def result(self, task: Future[Any]) -> Any:
        if error := task.exception():
            raise RunnerLostError(error, died=True) from error
        return task.result()

    def share(self, policy: Policy) -> Any:
        return policy


def _start(index: int) -> None:
    global _runner
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    _runner = Runner(index, preload=__name__)


def _call(method: str, pickled: bytes) -> Any:
    arguments, options = pickle.loads(pickled)
    return getattr(_runner, method)(*arguments, **options)
