"""Games and tasks with a known answer, for `benchmarks.solved`."""

import functools
import itertools
import random
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

_LINES = [*np.arange(9).reshape(3, 3), *np.arange(9).reshape(3, 3).T, (0, 4, 8), (2, 4, 6)]
_HISTORIES = "", "p", "b", "pb"  # Of passes and bets, at which someone is to move.


def blind_cartpole() -> gym.Env[Any, Any]:
    """Without its velocities."""
    space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda obs: obs[::2], space)


def perfect(observation: Any) -> int:
    """At tic-tac-toe. It takes any of the best moves."""
    planes = observation["observation"].reshape(9, 2)
    values = _moves(tuple((planes[:, 0] - planes[:, 1]).tolist()))
    return random.choice([move for move, value in values.items() if value == max(values.values())])


@functools.cache
def _moves(board: tuple[int, ...]) -> dict[int, int]:
    def value(move: int) -> int:
        after = tuple(1 if n == move else cell for n, cell in enumerate(board))
        if any(all(after[n] == 1 for n in line) for line in _LINES):
            return 1
        return -max(_moves(tuple(-cell for cell in after)).values(), default=0)

    return {move: value(move) for move, cell in enumerate(board) if not cell}


class Kuhn:
    """Kuhn poker, with RLlib's interface for several agents. Action 1 is a bet, or a call."""

    agents = possible_agents = ("first", "second")

    def __init__(self) -> None:
        self._deck = random.Random()

    def get_observation_space(self, agent: str) -> gym.Space[Any]:
        return gym.spaces.Discrete(3 * len(_HISTORIES))

    def get_action_space(self, agent: str) -> gym.Space[Any]:
        return gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self._deck.seed(seed)
        self._cards, self._history = self._deck.sample(range(3), 2), ""
        return self._turn(), {}

    def step(self, actions: dict[str, int]) -> Any:
        self._history += "pb"[next(iter(actions.values()))]
        if self._history in _HISTORIES:
            return self._turn(), {}, {"__all__": False}, {"__all__": False}, {}
        won = _payoff(self._cards, self._history)
        return {}, {"first": won, "second": -won}, {"__all__": True}, {"__all__": False}, {}

    def close(self) -> None: ...

    def _turn(self) -> dict[str, int]:
        return {self.agents[len(self._history) % 2]: _state(self._cards, self._history)}


def _state(cards: Any, history: str) -> int:
    return int(3 * _HISTORIES.index(history) + cards[len(history) % 2])


def _payoff(cards: Any, history: str) -> int:
    """To the first player."""
    if history in ("bp", "pbp"):
        return 1 if history == "bp" else -1
    return (2 if "b" in history else 1) * (1 if cards[0] > cards[1] else -1)


def exploitability(bets: Callable[[int], float]) -> float:
    """As OpenSpiel defines it: the mean of what a best response wins in each seat."""

    def value(cards: Any, history: str, strategy: dict[int, float]) -> float:
        if history not in _HISTORIES:
            return _payoff(cards, history)
        bet = strategy[_state(cards, history)]
        return sum(p * value(cards, history + m, strategy) for m, p in (("b", bet), ("p", 1 - bet)))

    own, deals, best = (
        {n: bets(n) for n in range(12)},
        list(itertools.permutations(range(3), 2)),
        [],
    )
    for sign, states in ((1, (0, 1, 2, 9, 10, 11)), (-1, range(3, 9))):
        pure = (
            own | dict(zip(states, moves, strict=True))
            for moves in itertools.product((0, 1), repeat=6)
        )
        best.append(max(sign * sum(value(deal, "", reply) for deal in deals) / 6 for reply in pure))
    return sum(best) / 2
