"""Every step of some episodes as a table, which `warm_start.demonstrations` can read."""

import csv
from typing import IO, Any

from spotrl_contract.errors import RefusedError
from spotrl_contract.text import cell
from spotrl_trainer.envs import making
from spotrl_trainer.envs.episodes import Step
from spotrl_trainer.envs.spaces import columns

_MOST_COLUMNS = 16_000  # A spreadsheet opens no more.


class Trace:
    """A watcher. With several agents there is a row for each that acts or is rewarded."""

    def __init__(self, file: IO[str], info_keys: list[str]) -> None:
        self.baseline = "policy"  # Whose steps come next; in a game, as the opponent.
        self._file = file
        self._info_keys = info_keys
        self._writer: csv.DictWriter[str] | None = None

    def __call__(self, env: Any, step: Step) -> None:
        spaces = making.agent_spaces(env)
        self._writer = self._writer or self._begin(spaces)
        shared = {
            "episode": step.episode,
            "step": step.number,
            "terminated": int(step.terminated),
            "truncated": int(step.truncated),
            **{f"info.{key}": value for key, value in step.info.items()},
        }
        for agent in step.actions | {a: own for a, own in step.rewards.items() if own}:
            row = shared | {"reward": step.rewards.get(agent, 0)}
            is_ours = agent is not None and agent == step.seat
            row["policy"] = "policy" if is_ours else cell(self.baseline)
            if agent is not None:
                row["agent"] = cell(str(agent))
            if agent in step.actions:
                row |= columns.values("observation", spaces[agent][0], step.observations[agent])
                row |= columns.values("action", spaces[agent][1], step.actions[agent])
            self._writer.writerow(row)

    def _begin(self, spaces: dict[Any, Any]) -> "csv.DictWriter[str]":
        named = dict.fromkeys(
            name
            for place, root in enumerate(("observation", "action"))
            for both in spaces.values()
            for own in columns.names(root, both[place]).values()
            for name in own
        )
        if len(named) > _MOST_COLUMNS:
            raise RefusedError(f"--trace: a step has {len(named):,} numbers, too many for a table")
        first = ["policy", "episode", "step", *([] if None in spaces else ["agent"])]
        last = ["reward", "terminated", "truncated", *(f"info.{key}" for key in self._info_keys)]
        writer = csv.DictWriter(self._file, [*first, *named, *last])
        writer.writeheader()
        return writer
