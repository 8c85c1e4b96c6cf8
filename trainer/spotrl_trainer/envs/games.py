"""In a game, a policy takes one seat against an opponent in all others, and mixes its strategy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from spotrl_trainer.envs.players import Player

DRAWS = 2  # The stream of `Seat.generator` that a mixed strategy is drawn from.


def lineup(
    number: int, agents: list[Any], player: Player, opponents: Sequence[Player]
) -> tuple[Any, Player]:
    """The seat of `player` in this game, and who plays it all. Each opponent meets every seat."""
    rounds, place = divmod(number, len(agents))
    opponent = opponents[rounds % len(opponents)]
    return agents[place], lambda seat: (player if seat.agent == agents[place] else opponent)(seat)


def drawn(probabilities: Any, generator: np.random.Generator) -> int:
    cumulative = np.cumsum(probabilities, dtype=np.float64)
    return int(np.searchsorted(cumulative, generator.random() * cumulative[-1], side="right"))
