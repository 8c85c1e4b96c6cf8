"""Every private or undocumented Ray name in use. Its tests fail when an upgrade changes one.

Ray is imported only inside the functions, since the supervisor must not wait for it.
"""

import logging
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

_DRAIN_POLL_S = 0.005


def start_node(head: bool, **parameters: Any) -> Any:
    """What `ray start` does, less its limits.

    That command cannot join a cluster on 127.0.0.1 without a route to the internet, and always
    starts the dashboard's process, which asks cloud metadata addresses and costs seconds.
    """
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    class QuietNode(Node):
        def start_api_server(self, **_: Any) -> None:
            self._webui_url = ""

    return QuietNode(RayParams(**parameters), head=head, shutdown_at_exit=False, spawn_reaper=False)


def connect(cluster: str | None, own_address: str, **options: Any) -> None:
    """Without its own address, Ray would look for it on the route to a public DNS server."""
    import ray

    ray.init(cluster, _node_ip_address=own_address, logging_level=logging.ERROR, **options)


def observation_connectors(env_runner: Any) -> list[Any]:
    """A runner offers its connectors' state, but not the connectors, which can merge states."""
    return list(env_runner._env_to_module.connectors)


def counters(algorithm: Any) -> dict[str, Any]:
    """RLlib's own example of a curriculum keeps its level here, and RLlib does not save it."""
    return algorithm._counters  # type: ignore[no-any-return]


def adapted_values(learner: Any) -> dict[str, dict[str, Any]]:
    """What a learner adapts as it trains and RLlib does not save: by name, and then by policy."""
    from ray.rllib.algorithms.appo.appo_learner import APPOLearner
    from ray.rllib.algorithms.dqn.dqn_learner import DQNLearner
    from ray.rllib.algorithms.ppo.ppo_learner import PPOLearner
    from ray.rllib.algorithms.sac.sac_learner import SACLearner

    names = {
        PPOLearner: ["curr_kl_coeffs_per_module"],
        APPOLearner: ["curr_kl_coeffs_per_module", "_last_update_ts_by_mid"],
        DQNLearner: ["last_update_ts_by_mid"],
        SACLearner: ["curr_log_alpha"],
    }
    own = (name for kind in names if isinstance(learner, kind) for name in names[kind])
    return {name: getattr(learner, name) for name in own}


def schedule_rates(learner: Any, steps: int) -> None:
    """Gives each optimiser its rate from the settings. RLlib does so only after an update."""
    for optimizer, schedule in learner._optimizer_lr_schedules.items():
        learner._set_optimizer_lr(optimizer, lr=schedule.update(steps))


class LearnerThread:
    """APPO and IMPALA update in a thread, which RLlib lets run while their state is being read."""

    def __init__(self, learner: Any) -> None:
        self._thread = thread = learner._learner_thread
        self._queues = learner._gpu_loader_in_queue, learner._learner_thread_in_queue
        self._updating = threading.Lock()
        update = thread._update_method

        def update_unless_paused(**arguments: Any) -> Any:
            with self._updating:
                return update(**arguments)

        thread._update_method = update_unless_paused

    def pause(self) -> None:
        """Its batches are used up first, since learners on several GPUs wait for each other."""
        drained = False
        while self._thread.is_alive() and not drained:
            drained = not any(queue.qsize() for queue in self._queues)
            time.sleep(_DRAIN_POLL_S)  # Lets it begin on the batch that it has just taken.
        self._updating.acquire()

    def resume(self) -> None:
        self._updating.release()


@dataclass(frozen=True)
class Priorities:
    """One policy's part of a prioritised replay buffer."""

    # For each step: its episode's id, its agent, its time in the episode, and its trees' leaf.
    steps: Iterator[tuple[str, Any, int, int]]
    sums: Any
    minima: Any


def priorities(buffer: Any) -> dict[str | None, Priorities]:
    """By policy, which is None for a single agent. Empty unless the buffer is prioritised."""
    from ray.rllib.utils.replay_buffers import (
        MultiAgentPrioritizedEpisodeReplayBuffer,
        PrioritizedEpisodeReplayBuffer,
    )

    def steps(indices: list[tuple[Any, ...]]) -> Iterator[tuple[str, Any, int, int]]:
        episodes = dict(enumerate(buffer.episodes, buffer._num_episodes_evicted))
        for number, *agent, offset, leaf in indices:
            whole = episodes[number]
            own = whole.agent_episodes[agent[0]] if agent else whole
            yield whole.id_, agent[0] if agent else None, own.t_started + offset, leaf

    if isinstance(buffer, MultiAgentPrioritizedEpisodeReplayBuffer):
        sums, minima = buffer._module_to_sum_segment, buffer._module_to_min_segment
        return {
            policy: Priorities(steps(indices), sums[policy], minima[policy])
            for policy, indices in buffer._module_to_indices.items()
        }
    if isinstance(buffer, PrioritizedEpisodeReplayBuffer):
        return {None: Priorities(steps(buffer._indices), buffer._sum_segment, buffer._min_segment)}
    return {}


def episodes_last_drawn(buffer: Any) -> list[Any] | None:
    """One agent's prioritised buffer alone does not give a drawn step its episode's id."""
    from ray.rllib.utils.replay_buffers import (
        MultiAgentEpisodeReplayBuffer,
        PrioritizedEpisodeReplayBuffer,
    )

    is_several = isinstance(buffer, MultiAgentEpisodeReplayBuffer)
    if is_several or not isinstance(buffer, PrioritizedEpisodeReplayBuffer):
        return None
    places = (buffer._tree_idx_to_sample_idx[leaf] for leaf in buffer._last_sampled_indices)
    return [buffer.episodes[buffer._indices[n][0] - buffer._num_episodes_evicted] for n in places]


def top_priority(buffer: Any, policy: str | None) -> float:
    """What a new step is given."""
    return float(buffer._max_priority if policy is None else buffer._module_to_max_priority[policy])


def set_top_priority(buffer: Any, policy: str | None, value: float) -> None:
    if policy is None:
        buffer._max_priority = value
    else:
        buffer._module_to_max_priority[policy] = value


def mutations(scheduler: Any) -> dict[str, Any]:
    """What a scheduler of population-based training would vary."""
    return dict(getattr(scheduler, "_hyperparam_mutations", None) or {})
