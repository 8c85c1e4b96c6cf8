"""Observations and the actions to take on them: from a rule as it plays, or from a table."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from spotrl_contract.spec.parse.table import Table
from spotrl_trainer.envs import episodes
from spotrl_trainer.envs.env_spec import EnvSpec
from spotrl_trainer.envs.players import Act, RandomPlay, Rule, Seat
from spotrl_trainer.envs.spaces import columns, leaves
from spotrl_trainer.envs.spaces.actions import Leaf
from spotrl_trainer.envs.spaces.encoding import Encoding
from spotrl_trainer.envs.spaces.leaves import Path, Space
from spotrl_trainer.errors import UserError

Pair = tuple[Any, Any]  # An observation and its action, as a network has them.

_SEED = 3_000_000  # Apart from every episode that scores a policy.
_RANDOM_SHARE = 0.15  # Random steps show how to recover, as in DART (Laskey et al., 2017).
_LONGEST_S = 120
_KEY = "warm_start.demonstrations"


def of_rule(name: str, env: EnvSpec, encoding: Encoding, steps: int) -> list[Pair]:
    rule, pairs = Rule("warm_start.imitate", name), list[Pair]()
    until = time.monotonic() + _LONGEST_S

    def player(seat: Seat) -> Act:
        expert, at_random, generator = rule(seat), RandomPlay()(seat), seat.generator(stream=1)

        def act(observation: Any) -> Any:
            pairs.append(_encoded(encoding, observation, action := expert(observation)))
            if _is_forbidden(encoding, pairs[-1]):
                raise UserError(f"warm_start.imitate: {name} gave {action}, which the mask forbids")
            return at_random(observation) if generator.random() < _RANDOM_SHARE else action

        return act

    def is_enough() -> bool:
        return len(pairs) >= steps or time.monotonic() > until

    list(episodes.play(env, player, steps, _SEED, until=is_enough))
    return pairs


def of_table(table: Table, encoding: Encoding, steps: int) -> list[Pair]:
    """Of a longer table, rows are drawn evenly."""
    both = {"observation": encoding.observations.raw, "action": encoding.actions.raw}
    wanted = [n for root in both for own in columns.names(root, both[root]).values() for n in own]
    for name in table.columns.keys() - {*wanted, *(f"{name}.0" for name in wanted)}:
        raise UserError(f"{_KEY}: column {name} is not among this environment's {_some(wanted)}")
    try:
        arrays = {root: dict(_checked(table, root, space)) for root, space in both.items()}
    except KeyError as error:
        raise UserError(f"{_KEY}: there is no column {error.args[0]}, of {_some(wanted)}") from None
    count, pairs = len(table.row_numbers), list[Pair]()
    for row in np.random.default_rng(0).permutation(count)[:steps]:
        own = (leaves.nested(both[r], {p: v[row] for p, v in arrays[r].items()}) for r in both)
        pairs.append(_encoded(encoding, *own))
        if _is_forbidden(encoding, pairs[-1]):
            raise UserError(f"{_KEY}: row {table.row_numbers[row]}: its mask forbids its action")
    return pairs


def _checked(table: Table, root: str, space: Space) -> Iterator[tuple[Path, Any]]:
    """An observation's amounts may be outside their bounds, as an environment's own may."""
    names, spaces = columns.names(root, space), leaves.of(space)
    for path, values in columns.arrays(root, space, table.columns).items():
        leaf, flat = Leaf(spaces[path], 0), values.reshape(len(values), -1)
        low, high = leaf.bounds
        flat = flat if leaf.is_whole else flat.astype(leaf.space.dtype)
        wrong = ((flat < low) | (flat > high)) & (root == "action" or leaf.is_whole)
        for row, n in np.argwhere(wrong | (leaf.is_whole & (flat != flat.round())))[:1]:
            kind = "a whole number" if leaf.is_whole else "a number"
            raise UserError(
                f"{_KEY}: row {table.row_numbers[row]}, column {names[path][n]}: must be {kind} "
                f"from {low[n]:g} to {high[n]:g}, not {flat[row, n]:g}"
            )
        yield path, values.astype(leaf.space.dtype) if leaf.is_whole else values


def _some(names: list[str]) -> str:
    return ", ".join(names if len(names) < 8 else [*names[:3], "...", *names[-3:]])


def _encoded(encoding: Encoding, observation: Any, action: Any) -> Pair:
    return encoding.observations.encode(observation), encoding.actions.encode(action)


def _is_forbidden(encoding: Encoding, pair: Pair) -> bool:
    if not (size := encoding.observations.mask_size):
        return False
    return encoding.actions.forbids(pair[0][-size:], pair[1])
