"""RLlib's replay buffers: what the learner samples from one, and how one is restored."""

import copy
from array import array
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from ray.rllib.utils.replay_buffers import EpisodeReplayBuffer

from spotrl_trainer import ray_private
from spotrl_trainer.engines.rllib import filters
from spotrl_trainer.engines.rllib.worker import by_agent
from spotrl_trainer.envs.normalize import rewards
from spotrl_trainer.envs.normalize.observation_filter import RunningMeanStd, standardized


class ReplaySampler:
    """Wraps the buffer's `sample`, to normalise its raw steps by the current statistics.

    It also makes the n-step returns, since RLlib's own leave out an episode's last steps.
    """

    def __init__(
        self, algorithm: Any, policy_of: dict[Any, str], return_rms: Callable[[], RunningMeanStd]
    ) -> None:
        self._config = algorithm.config
        self._buffer = algorithm.local_replay_buffer
        self._policy_of = policy_of
        self._return_rms = return_rms
        self._filters = filters.by_policy(algorithm.env_runner)
        self._stored: dict[str, Any] = {}  # Each agent's episodes, by id.
        if self._config.replays:
            self._sample, self._buffer.sample = self._buffer.sample, self._normalized

    def raw_episodes(self, chunk: Any) -> Any:
        """Of the replay log. Formats 1 and 2 logged a list, as it was scaled then."""
        if isinstance(chunk, dict):
            return _mapped_by(self._config.policy_mapping_fn, chunk["episodes"])
        if chunk is None or not self._config.replays:
            return chunk
        scale = rewards.scale(self._return_rms(), self._config)
        for episode in (own for whole in chunk for own in by_agent(whole).values()):
            if self._config.normalize_rewards:
                _map_column(episode.rewards, lambda reward: reward * scale)
            if obs_filter := self._filter_of(episode):
                mean, std = obs_filter.scaling()
                _map_column(episode.observations, lambda o, m=mean, s=std: np.float32(o * s + m))
        return chunk

    def _normalized(
        self, *arguments: Any, n_step: Any = 1, gamma: float = 1, **options: Any
    ) -> Any:
        is_known = isinstance(self._buffer, EpisodeReplayBuffer)
        buffer_n_step = 1 if is_known and not options.get("batch_length_T") else n_step
        sampled = self._sample(*arguments, n_step=buffer_n_step, gamma=gamma, **options)
        if n_step != buffer_n_step:
            low, high = n_step if isinstance(n_step, tuple) else (n_step, n_step + 1)
            for step, stored in zip(sampled, self._source_episodes(sampled), strict=True):
                _extend(step, stored, int(self._buffer.rng.integers(low, high)), gamma)
        scale = rewards.scale(self._return_rms(), self._config)
        scalings = {own: own.scaling() for own in self._filters.values()}
        for step in sampled:
            _map_column(step.rewards, lambda reward: rewards.scaled(reward, scale, self._config))
            if obs_filter := self._filter_of(step):
                mean, std = scalings[obs_filter]
                _map_column(step.observations, partial(standardized, mean=mean, deviation=std))
        return sampled

    def _filter_of(self, episode: Any) -> filters.Normalize | None:
        return self._filters.get(self._policy_of.get(episode.agent_id) or self._policy_of[None])

    def _source_episodes(self, sampled: list[Any]) -> list[Any]:
        if (found := ray_private.episodes_last_drawn(self._buffer)) is not None:
            return found
        if any(step.id_ not in self._stored for step in sampled):
            episodes = (own for whole in self._buffer.episodes for own in by_agent(whole).values())
            self._stored = {episode.id_: episode for episode in episodes}
        return [self._stored[step.id_] for step in sampled]


def logged(episodes: list[Any]) -> dict[str, Any]:
    """Without the `policy_mapping_fn`, which may be a lambda, or be renamed before a resume."""
    return {"episodes": _mapped_by(None, episodes)}


def _mapped_by(mapping: Callable[..., str] | None, episodes: list[Any]) -> list[Any]:
    copies = list(map(copy.copy, episodes))
    for episode in copies:
        if hasattr(episode, "agent_to_module_mapping_fn"):
            episode.agent_to_module_mapping_fn = mapping
    return copies


def _extend(step: Any, stored: Any, length: int, gamma: float) -> None:
    """Makes one step a return of `length`, or of as many as its episode has left."""
    end = min(step.t_started + length, len(stored))
    reward = stored.get_rewards(slice(step.t_started, end))
    step.rewards.data = [np.dot(reward, gamma ** np.arange(len(reward)))]
    step.observations.data = [step.get_observations(0), stored.get_observations(end)]
    _map_column(step.extra_model_outputs["n_step"], lambda was: np.full_like(was, len(reward)))
    step.is_terminated = end == len(stored) and stored.is_terminated
    step.is_truncated = end == len(stored) and stored.is_truncated


def _map_column(column: Any, change: Callable[..., Any]) -> None:
    """Into new arrays, since a sampled step shares the buffer's."""
    changed = change(np.asarray(column.data))
    column.data = list(changed) if isinstance(column.data, list) else changed


def refill(buffer: Any, chunks: Iterable[list[Any] | None]) -> int:
    """Returns how many steps it was given."""
    steps = 0
    unfinished: set[str] = set()
    cut: set[str] = set()  # An episode cannot be continued across a gap.
    for episodes in chunks:
        if episodes is None:
            cut = set(unfinished)
        for episode in episodes or []:
            if episode.id_ not in cut:
                steps += episode.env_steps()
                buffer.add([episode])
                (unfinished.discard if episode.is_done else unfinished.add)(episode.id_)
    return steps


def priorities(buffer: Any) -> dict[str | None, Any]:
    """By policy. They go by episode and time, since a refilled buffer has other places."""
    saved = {}
    for policy, own in ray_private.priorities(buffer).items():
        episodes: dict[tuple[str, Any], tuple[int, array[float]]] = {}
        for episode, agent, time, leaf in own.steps:
            if (episode, agent) not in episodes:
                episodes[episode, agent] = time, array("f")
            episodes[episode, agent][1].append(own.sums[leaf])
        saved[policy] = {"top": ray_private.top_priority(buffer, policy), "episodes": episodes}
    return saved


def set_priorities(buffer: Any, saved: dict[str | None, Any]) -> None:
    """A step that has none keeps the priority of a new one."""
    for policy, own in ray_private.priorities(buffer).items():
        if policy not in saved:
            continue
        ray_private.set_top_priority(buffer, policy, saved[policy]["top"])
        for episode, agent, time, leaf in own.steps:
            first, values = saved[policy]["episodes"].get((episode, agent), (0, ()))
            if 0 <= time - first < len(values):
                own.sums[leaf] = own.minima[leaf] = values[time - first]
