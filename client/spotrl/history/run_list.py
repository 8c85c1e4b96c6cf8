"""A run or a group as one row of a table, and the ways of choosing and ordering such rows."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from statistics import fmean
from typing import Any, Self, get_args

from spotrl.backends.targets import Target
from spotrl.history import costs, summaries
from spotrl.history.summaries import RunSummary
from spotrl_contract.errors import RefusedError
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Model, Record, State
from spotrl_contract.spec.parse import durations
from spotrl_contract.storage import record_store
from spotrl_contract.storage.bucket import Bucket

Moment = str | datetime | timedelta  # A date, or how long ago.

STATES = [state for words in get_args(State) for state in get_args(words)]


@dataclass(frozen=True)
class Summary:
    """For a group, steps and costs are its runs' sums, and the return is their mean."""

    name: str
    state: str
    created_at: datetime
    algorithm: str | None
    env: str | None
    env_steps: int
    episode_return: float | None  # The exported model's or, without one, that of training.
    instance_hours: float
    dollars: float | None
    _runs: Sequence[RunSummary | Record] = field(repr=False)

    @classmethod
    def of(cls, name: str, statuses: Sequence[RunSummary | Record]) -> Self:
        first, bill = statuses[0], costs.bill(statuses, datetime.now(UTC))
        returns = [found for found in map(_return, statuses) if found is not None]
        by_state = Counter(status.state for status in statuses)
        counts = ", ".join(f"{count} {state}" for state, count in by_state.items())
        algorithm = (first.chosen or {}).get("algorithm", first.spec.algorithm)
        return cls(
            name=name,
            state=counts if first.group == name else first.state,
            created_at=first.created_at,
            algorithm=algorithm or first.spec.entry_point or _script(first.spec.command),
            env=first.spec.env,
            env_steps=sum(status.progress.env_steps for status in statuses),
            episode_return=fmean(returns) if returns else None,
            instance_hours=bill.instance_hours,
            dollars=bill.dollars,
            _runs=statuses,
        )

    @property
    def statuses(self) -> list[Record]:
        return list(map(summaries.whole, self._runs))

    def active_since(self, moment: datetime) -> bool:
        return any(not run.ended or run.state_since >= moment for run in self._runs)


def _script(command: str | list[str] | None) -> str | None:
    words = command.split() if isinstance(command, str) else command or []
    scripts = [word for word in words if word.endswith((".py", ".sh"))]
    return next((word[-40:] for word in [*scripts, *words]), None)


def current_model(record: RunSummary | Record) -> Model | None:
    """One that later training has overtaken no longer stands for the run."""
    model = record.model
    is_current = model and model.checkpoint in (record.best, record.latest)
    return model if is_current or record.state == "succeeded" else None


def _return(record: RunSummary | Record) -> float | None:
    has_fresh_seeds = record.spec.search and record.progress.episode_return is not None
    model = None if has_fresh_seeds else current_model(record)
    scored = model.episode_return if model else None
    return record.progress.episode_return if scored is None else scored


# Each puts the most interesting last, where a long list ends on the screen.
_ORDERS: dict[str, Callable[[Summary], Any]] = {
    "created": lambda summary: summary.created_at,
    "name": lambda summary: summary.name,
    "steps": lambda summary: summary.env_steps,
    "return": lambda summary: (summary.episode_return is not None, summary.episode_return or 0),
    "time": lambda summary: summary.instance_hours,
}


def select(
    target: Target,
    since: Moment | None,
    state: str | Iterable[str],
    tag: str | Iterable[str],
    sort: str,
) -> list[Summary]:
    """Refuses a bad choice before anything is read."""
    if sort not in _ORDERS:
        raise RefusedError(f"--sort {sort}: must be one of {', '.join(_ORDERS)}")
    start = None if since is None else moment("--since", since)
    wanted_states, wanted_tags = states(state), _as_set(tag)

    def matches(summary: Summary) -> bool:
        tags = summary._runs[0].spec.tags
        return (
            (not start or summary.active_since(start))
            and (not wanted_states or any(run.state in wanted_states for run in summary._runs))
            and wanted_tags <= {*tags, *(f"{key}={value}" for key, value in tags.items())}
        )

    everything = target.read(lambda bucket: _read_all(bucket, target.readers))
    return sorted(filter(matches, everything), key=_ORDERS[sort])


def _read_all(bucket: Bucket, readers: int) -> list[Summary]:
    def read(name: str) -> RunSummary | Record | None:
        try:
            return summaries.read(bucket, name)
        except record_store.GroupError:
            return None
        except record_store.DamagedError as error:
            warnings.warn(str(error), stacklevel=1)
            return None

    by_name = defaultdict(list)
    with ThreadPoolExecutor(readers) as pool:
        mapper = pool.map if readers > 1 else map
        for record in filter(None, mapper(read, bucket.folders(keys.RUNS))):
            if not record.trial:  # Its search has its steps and its time.
                by_name[record.group or record.name].append(record)
    return [Summary.of(name, records) for name, records in by_name.items()]


def moment(option: str, value: Moment) -> datetime:
    if isinstance(value, datetime):
        return value.astimezone()
    with suppress(ValueError):
        return datetime.fromisoformat(str(value)).astimezone()
    with suppress(ValueError):
        if not str(value).strip().isdecimal():  # Whoever writes 30 does not mean seconds.
            return datetime.now(UTC) - durations.parse(value)
    raise RefusedError(f"{option} {value}: must be like 7d, 12h or 2026-01-31")


def states(words: str | Iterable[str]) -> set[str]:
    asked = {word.strip().lower() for text in _as_set(words) for word in text.split(",")}
    if unknown := asked - set(STATES):
        raise RefusedError(f"--state {min(unknown)}: must be one of {', '.join(STATES)}")
    return asked


def _as_set(words: str | Iterable[str]) -> set[str]:
    return {words} if isinstance(words, str) else set(words)
