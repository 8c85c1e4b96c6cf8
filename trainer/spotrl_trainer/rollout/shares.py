"""Who samples how much of a batch, and which fragments make it up. Both are pure functions.

The size of a batch, and so the updates per sample, never depend on the machines.
"""

import math
from collections.abc import Hashable, Sequence

from spotrl_trainer.rollout.sampler import Plan

# With a slow environment, progress still shows, and a newcomer gets work within the same batch.
_LONGEST_FRAGMENT_S = 60


def divide(
    steps: int, speeds: Sequence[float | None], envs: int, left_s: float = math.inf
) -> list[int]:
    """Steps for each runner, by its steps a second. Those at the end may get none.

    A runner of unknown speed takes one step of its environments, to show it.
    """
    shares, longest_s = [], min(left_s, _LONGEST_FRAGMENT_S)
    together = sum(speed or 0 for speed in speeds)
    for speed in speeds:
        fair = min(round(steps * speed / together), int(longest_s * speed)) if speed else 0
        shares.append(max(min(fair, steps), envs) if steps > 0 else 0)
        steps -= shares[-1]
        together -= speed or 0
    return shares


def choose(
    arrivals: Sequence[tuple[Hashable, int]], steps: int, anchor: Hashable, plan: Plan
) -> list[int]:
    """Of (runner, steps) in their order of arrival: the places of those that go into this batch.

    A fragment waits for a later batch if it came late, after others had done its work. The anchor's
    go first, so that none of them waits, and that runner is always free to make up the rest.
    """
    chosen, waiting, missing = [], set(), steps
    for place in sorted(range(len(arrivals)), key=lambda place: arrivals[place][0] != anchor):
        runner, size = arrivals[place]
        fits = size - missing < plan.envs or missing == steps or plan.whole_episodes
        # A runner's fragments stay in order, since each goes on with the episodes of the last.
        if runner == anchor or (fits and missing > 0 and runner not in waiting):
            chosen.append(place)
            missing -= size
        else:
            waiting.add(runner)
    return chosen
