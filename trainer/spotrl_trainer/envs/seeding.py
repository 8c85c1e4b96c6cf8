"""Makes a seed decide an episode, even of an environment that draws from the global generators."""

import itertools
import random
import secrets
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass
class _Generators:
    """One copy's state of the global ones, as it was when another took them."""

    state: tuple[Any, ...]


_holder: _Generators | None = None
_for_copies: Iterator[int] | None = None
_resetting = threading.Lock()


@contextmanager
def repeatable(seed: int) -> Iterator[None]:
    """Environments that are made in this block have global generators of their own.

    Afterwards the real ones are as they were, or training would repeat its episodes.
    """
    global _for_copies
    _lend_to(None)
    outer, before = _for_copies, _state()
    _for_copies = itertools.count(seed)
    try:
        yield
    finally:
        _lend_to(None)
        _for_copies = outer
        _set_state(before)


def seed_process(seed: int | None) -> None:
    """Without a seed it draws one, since forked processes begin with the same state."""
    _seed(secrets.randbits(32) if seed is None else seed)


def copies(episodes: int, most: int) -> int:
    """How many environments play an evaluation. Episode `n` is on copy `n % copies`."""
    return next(count for count in range(min(episodes, most), 0, -1) if episodes % count == 0)


def of_next_copy(create: Callable[[], Any]) -> Callable[[], Any]:
    """Seeds `create`, since a constructor may draw too, for example to lay out a map."""
    if _for_copies is None:
        return create
    seed = next(_for_copies)

    def seeded() -> Any:
        _lend_to(None)
        _seed(seed)
        return create()

    return seeded


def isolated(env: Any, in_threads: bool = False) -> Any:
    """Gives it its own global generators. If copies step `in_threads`, only its resets get them."""
    if _for_copies is None:
        return env
    reset, step, own = env.reset, env.step, _Generators(_state())

    def own_reset(*, seed: int | None = None, **options: Any) -> Any:
        with _resetting:
            _lend_to(own)
            if seed is not None:
                _seed(seed)
            return reset(seed=seed, **options)

    def own_step(action: Any) -> Any:
        _lend_to(own)
        return step(action)

    env.reset, env.step = own_reset, step if in_threads else own_step
    return env


def apart(seed: int) -> Callable[[], AbstractContextManager[None]]:
    """A reusable context with its own global generators, so as not to disturb an environment's."""
    if _for_copies is None:
        return nullcontext
    own = _Generators(_state())

    @contextmanager
    def lent() -> Iterator[None]:
        outer = _holder
        _lend_to(own)
        try:
            yield
        finally:
            _lend_to(outer)

    with lent():
        _seed(seed)
    return lent


def _lend_to(holder: _Generators | None) -> None:
    """Swaps the generators only when the holder changes: a swap costs more than a cheap step."""
    global _holder
    if holder is not _holder:
        if _holder:
            _holder.state = _state()
        if holder:
            _set_state(holder.state)
        _holder = holder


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
    name, key, *rest = state[1]
    np.random.set_state((name, key.tolist(), *rest))  # From a list is ten times as fast.
    if state[2] is not None:
        sys.modules["torch"].set_rng_state(state[2])
