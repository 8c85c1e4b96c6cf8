"""Makes a seed decide an episode, even of an environment that draws from the global generators."""

import itertools
import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

_for_copies: Iterator[int] | None = None
_resetting = threading.Lock()


@contextmanager
def repeatable(seed: int) -> Iterator[None]:
    """Environments that are made in this block have global generators of their own.

    Afterwards the real ones are as they were, or training would repeat its episodes.
    """
    global _for_copies
    outer, before = _for_copies, _state()
    _for_copies = itertools.count(seed)
    try:
        yield
    finally:
        _for_copies = outer
        _set_state(before)


def copies(episodes: int, most: int) -> int:
    """How many environments play an evaluation. Episode `n` is on copy `n % copies`."""
    return next(count for count in range(min(episodes, most), 0, -1) if episodes % count == 0)


def of_next_copy(create: Callable[[], Any]) -> Callable[[], Any]:
    """A constructor may draw too, such as a map."""
    if _for_copies is None:
        return create
    seed = next(_for_copies)

    def seeded() -> Any:
        _seed(seed)
        return create()

    return seeded


def isolated(env: Any, in_threads: bool = False) -> Any:
    """Copies that step `in_threads` cannot take turns, and have only their resets to themselves."""
    if _for_copies is None:
        return env
    reset, step, own = env.reset, env.step, _state()

    def own_reset(*, seed: int | None = None, **options: Any) -> Any:
        nonlocal own
        with _resetting:
            _set_state(own) if seed is None else _seed(seed)
            result, own = reset(seed=seed, **options), _state()
        return result

    def own_step(action: Any) -> Any:
        nonlocal own
        _set_state(own)
        result, own = step(action), _state()
        return result

    env.reset, env.step = own_reset, step if in_threads else own_step
    return env


def _seed(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


def _state() -> tuple[Any, ...]:
    torch = sys.modules.get("torch")
    return random.getstate(), np.random.get_state(), torch and torch.get_rng_state()


def _set_state(state: tuple[Any, ...]) -> None:
    random.setstate(state[0])
    np.random.set_state(state[1])
    if state[2] is not None:
        sys.modules["torch"].set_rng_state(state[2])
