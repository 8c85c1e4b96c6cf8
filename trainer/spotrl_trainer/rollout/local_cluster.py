"""Runners as plain processes of one machine, which saves the seconds that Ray takes to start."""

import pickle
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import cloudpickle

from spotrl_trainer.node.fork_server import ForkServer
from spotrl_trainer.node.host import Host
from spotrl_trainer.rollout.cluster import Node, RunnerLostError
from spotrl_trainer.rollout.runner import Runner
from spotrl_trainer.rollout.sampler import Policy


class _Handle(NamedTuple):
    connection: Connection
    calls: ThreadPoolExecutor  # One thread, so that they are made in order.


class LocalCluster:
    head_id = "head"

    def __init__(self, host: Host, forks: ForkServer) -> None:
        self._node = Node(self.head_id, host.node, host.cpus)
        self._forks = forks

    def nodes(self) -> list[Node]:
        return [self._node]

    def spawn(self, node_id: str, index: int) -> _Handle:
        return _Handle(self._forks.start(partial(_serve, index)), ThreadPoolExecutor(1))

    def kill(self, runner: _Handle) -> None:
        runner.calls.submit(runner.connection.close)
        runner.calls.shutdown(wait=False)

    def call(self, runner: _Handle, method: str, *arguments: Any, **options: Any) -> Any:
        request = cloudpickle.dumps((method, arguments, options))
        return runner.calls.submit(_exchange, runner.connection, request)

    def finished(self, tasks: list[Any], wait_s: float) -> list[Any]:
        done, _ = wait(tasks, wait_s, FIRST_COMPLETED)
        return [task for task in tasks if task in done]

    def result(self, task: Future[bytes]) -> Any:
        try:
            reply = task.result()
        except (EOFError, OSError) as error:
            raise RunnerLostError("its process ended", died=True) from error
        return pickle.loads(reply)

    def share(self, policy: Policy) -> Any:
        return policy


def _exchange(connection: Connection, request: bytes) -> bytes:
    connection.send_bytes(request)
    return connection.recv_bytes()


def _serve(index: int, head: Connection) -> None:
    runner = Runner(index, preload=__name__)
    with suppress(EOFError):
        while True:
            method, arguments, options = head.recv()
            head.send(getattr(runner, method)(*arguments, **options))
