"""Runners as Ray's actors, on any number of machines."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import ray
from ray.exceptions import ActorDiedError, OutOfMemoryError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from spotrl_trainer.node.host import LEARNS
from spotrl_trainer.node.ray_node import NODE_LABEL, ROLE_LABEL
from spotrl_trainer.rollout.cluster import Node, RunnerLostError
from spotrl_trainer.rollout.runner import Runner
from spotrl_trainer.rollout.sampler import Policy


class RayCluster:
    def __init__(self, preload: str) -> None:
        self.head_id = ray.get_runtime_context().get_node_id()
        self._preload = preload

    def nodes(self) -> list[Node]:
        return [
            Node(node["NodeID"], node["Labels"][NODE_LABEL], node["Resources"].get("CPU", 0))
            for node in ray.nodes()
            if node["Alive"] and node["Labels"].get(ROLE_LABEL) != LEARNS
        ]

    def spawn(self, node_id: str, index: int) -> Any:
        place = NodeAffinitySchedulingStrategy(node_id, soft=False)
        actor_class: Any = ray.remote(Runner)
        placed = actor_class.options(num_cpus=0, scheduling_strategy=place)
        return placed.remote(index, self._preload)

    def kill(self, runner: Any) -> None:
        ray.kill(runner)

    def call(self, runner: Any, method: str, *arguments: Any, **options: Any) -> Any:
        return getattr(runner, method).remote(*arguments, **options)

    def finished(self, tasks: list[Any], wait_s: float) -> list[Any]:
        ray.wait(tasks, timeout=wait_s)
        return list(ray.wait(tasks, num_returns=len(tasks), timeout=0)[0])

    def result(self, task: Any) -> Any:
        try:
            return ray.get(task)
        except RayError as error:
            died = isinstance(error, ActorDiedError | OutOfMemoryError)
            raise RunnerLostError(error, died, isinstance(error, OutOfMemoryError)) from error

    def share(self, policy: Policy) -> Any:
        return ray.put(policy)  # It then crosses once to each node.

    def submit(self, work: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """In a process of its own, on a node that samples. It fails if there is none."""
        node_id = next((node.id for node in self.nodes()), ray.NodeID.from_random().hex())
        place = NodeAffinitySchedulingStrategy(node_id, soft=False)
        remote: Any = ray.remote(num_cpus=0, max_retries=0, scheduling_strategy=place)
        future: Future[Any] = remote(work).remote(*arguments).future()
        return future
