"""`spotrl check` for a command: runs it briefly, kills its machine, and sees how it goes on."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from spotrl.api.run import Run
from spotrl_contract.errors import SpotrlError
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.listing import Listing
from spotrl_contract.protocol.record import Record
from spotrl_contract.spec.schema.model import Spec

_CHANGES: dict[str, Any] = {
    "stop": None,
    "seed": None,
    "deadline": None,
    "checkpoint.every": None,
    "limits.retries": 0,
    "limits.instance_hours": None,
    "limits.dollars": None,
}
PATIENCE_S = 60


@dataclass(frozen=True)
class CheckedCommand:
    saved: bool
    saved_steps: int | None  # None, as is the next, if it reports no steps.
    resumed_steps: int | None  # The first that it reported after the kill.
    went_on: bool | None  # None if nothing tells.
    notes: list[str]

    @property
    def lines(self) -> Iterator[str]:
        yield from self.notes
        if not self.saved:
            when = f"before it ended or {PATIENCE_S} s had passed"
            yield f"no save was committed {when}; until one is, a kill starts it from zero"
            return
        yield f"it saved at step {self.saved_steps:,}" if self.saved_steps else "it saved"
        first = "" if self.resumed_steps is None else f": its first step was {self.resumed_steps:,}"
        yield {
            True: f"after a kill, it went on from there{first}",
            False: f"after a kill, it began from zero{first}; have it load what it saved",
            None: "after a kill, it started with its files; it reports no steps, so whether it "
            "went on from them is not known",
        }[self.went_on]


def changes(spec: Spec) -> dict[str, Any]:
    """Each group of secondaries keeps the fewest machines that the script can work with."""
    groups = enumerate(spec.secondary)
    return _CHANGES | {f"secondary.{n}.count": group.min_count or 1 for n, group in groups}


def check(run: Run) -> CheckedCommand:
    status = _train(run, 1, lambda status: _has_saved_steps(status) and _steps(run, 1))
    before = _steps(run, 1)
    saved = status.checkpoint("latest")
    if saved is None or not _has_files(run, saved.id) or (before and not _has_saved_steps(status)):
        return CheckedCommand(False, None, None, False, _notes(run))
    if status.ended:
        run.resume()
    else:
        run.interrupt("primary")
    status = _train(run, 2, lambda _: _steps(run, 2), PATIENCE_S if before else PATIENCE_S / 6)
    after, saved_steps = _steps(run, 2), saved.progress.env_steps
    if before and after:
        went_on: bool | None = after[0] > before[0] and after[0] >= saved_steps / 2
    else:  # One that had finished has nothing left to do.
        went_on = True if before and status.ended else None
    first = after[0] if after else None
    return CheckedCommand(True, saved_steps or None, first, went_on, _notes(run))


def _train(
    run: Run, epoch: int, until: Callable[[Record], object], most_s: float | None = None
) -> Record:
    """Raises SpotrlError if the command fails."""
    run.wait(lambda status: status.epoch >= epoch and status.state == "training")
    deadline = time.monotonic() + (most_s or PATIENCE_S)
    status = run.wait(lambda status: until(status) or time.monotonic() > deadline)
    if (status := run.wait() if status.training_ending else status).state == "failed":
        when = "after a kill, " if epoch > 1 else ""
        raise SpotrlError(f"{when}{status.reason}\n{status.traceback or ''}".strip())
    return status


def _has_saved_steps(status: Record) -> bool:
    """What comes before the first step, such as a file of settings, is no save."""
    latest = status.checkpoint("latest")
    return bool(latest and latest.progress.env_steps)


def _has_files(run: Run, checkpoint: str) -> bool:
    """A command that has finished gets a checkpoint, whether or not it has saved."""
    key = keys.RunKeys(run.name).checkpoint(checkpoint) + keys.LISTING
    stored = run._target.read(lambda bucket: bucket.get(key))
    return bool(stored and Listing.model_validate_json(stored.body).saved.files)


def _steps(run: Run, epoch: int) -> list[int]:
    return [n["env_steps"] for n in run.metrics() if n["epoch"] == epoch and n["env_steps"]]


def _notes(run: Run) -> list[str]:
    warnings = (event.text for event in run.events() if event.kind == "warning")
    return list(dict.fromkeys(warnings))
