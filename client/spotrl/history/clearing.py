"""Which runs a deletion takes, whether it may, and how much it frees."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from spotrl.history import run_list, summaries
from spotrl.history.run_list import Moment, Summary
from spotrl_contract.errors import RefusedError
from spotrl_contract.protocol import keys
from spotrl_contract.storage import record_store, unused
from spotrl_contract.storage.bucket import Bucket, Entry

_NEVER = datetime.max.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Freed:
    """What a deletion frees, or would."""

    runs: dict[str, int]  # The bytes of each run or group.
    unused_bytes: int
    recent_bytes: int  # Unused too, but kept for a day, since a submission may be about to name it.


def old_or_in_state(
    everything: list[Summary], older_than: Moment | None, states: set[str]
) -> list[Summary]:
    """Only what has ended, and a group only if all of its runs are in such a state."""
    wanted = states or summaries.ENDED
    if unended := wanted - summaries.ENDED:
        raise RefusedError(f"--state {min(unended)}: only a run that has ended can be deleted")
    before = _NEVER if older_than is None else run_list.moment("--older-than", older_than)
    return [
        summary
        for summary in everything
        if not summary.active_since(before) and {s.state for s in summary._runs} <= wanted
    ]


def measure(bucket: Bucket, to_delete: list[Summary], staying: list[Summary] | None) -> Freed:
    """With `staying`, also what none of those uses."""
    sizes = {}
    for summary in to_delete:
        names = (name for status in summary.statuses for name in (status.name, *status.trial_runs))
        roots = [keys.RunKeys(name).root for name in names]
        sizes[summary.name] = _bytes(entry for root in roots for entry in bucket.entries(root))
    if staying is None:
        return Freed(sizes, 0, 0)
    records = (status for summary in staying for status in summary.statuses)
    found = unused.find(bucket, records, datetime.now(UTC))
    return Freed(sizes, _bytes(found.free), _bytes(found.recent))


def require_deletable(to_delete: list[Summary], bucket: Bucket) -> None:
    """Before the first is deleted, so that a refusal leaves all as it was."""
    problems = []
    for whole in to_delete:
        for status in whole.statuses:
            if status.group not in (None, whole.name):
                group = status.group
                problems.append(f"{whole.name} is part of {group}; delete {group} as a whole")
            busy = [status.name] if status.is_busy else record_store.busy_trials(bucket, status)
            problems += [f"{name} still has jobs; stop it first" for name in busy]
    if problems:
        raise RefusedError(*problems)


def _bytes(entries: Iterable[Entry]) -> int:
    return sum(entry.size_bytes for entry in entries)
