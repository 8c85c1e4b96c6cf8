"""Holds a model's return in the user's own environment to its checkpoint's, on the same episodes.

Comparing actions cannot see a mistake that the trainer and the export share.
"""

import math
from collections.abc import Callable
from statistics import fmean, pstdev

from spotrl_contract.protocol.node_files import Evaluated
from spotrl_trainer.errors import ExportError

_SHARE = 0.1  # Of the return. Anything less is not far below.
_FOR_A_SPREAD = 20  # Episodes.

Play = Callable[[int, int, int], list[float]]  # From the episodes, the first seed and the copies.


def refuse(reference: Evaluated, returns: list[float], play: Play) -> None:
    """Some environments do not repeat an episode, and `best` is then the luckiest of many
    evaluations. So the gap must also be far beyond what the episodes' spread could explain.
    """
    gap = reference.episode_return - fmean(returns)
    luck = 3 * reference.deviation / math.sqrt(reference.episodes)
    if gap <= max(_SHARE * abs(reference.episode_return), luck, 1e-6):
        return
    more = play(_FOR_A_SPREAD, reference.seed + reference.episodes, 1)
    if gap > 5 * pstdev(returns + more) * math.sqrt(2 / reference.episodes):
        raise ExportError(
            f"the model is not published: it scores {fmean(returns):.4g}, where its checkpoint "
            f"scored {reference.episode_return:.4g} on the same {reference.episodes} episodes. "
            "Look for something that the environment had in training and lacks here, such as "
            "statistics that it learns, or a file that it wrote"
        )
