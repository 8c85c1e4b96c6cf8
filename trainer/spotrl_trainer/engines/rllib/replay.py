"""Brings one of RLlib's replay buffers back: its episodes, and their priorities."""

from array import array
from collections.abc import Iterable
from typing import Any

from spotrl_trainer import ray_private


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
