"""A resume's changes to the spec: taking them, and giving them back if they do not fit."""

from spotrl_contract.protocol.node_files import Progress
from spotrl_contract.protocol.record import Change, Checkpoint, Record, Undo
from spotrl_contract.spec import differences
from spotrl_contract.spec.schema.model import Spec
from spotrl_contract.version import VERSION
from spotrl_coordinator.decide.draft import Draft
from spotrl_coordinator.decide.facts import Request
from spotrl_coordinator.decide.run import checkpoints

_MOST_CHANGES = 20
_MOST_KEYS = 200
_MOST_EVENTS = 20


def values(record: Record, spec: Spec, images: dict[str, str]) -> dict[str, list[str]]:
    """By dotted key: as the run last trained with it, and as it would be."""
    trained = record.undo or record
    # An upgrade brings new images, and is no change of the task.
    shared = trained.images.keys() & images.keys() if trained.version == VERSION else set()

    def flat(spec: Spec, images: dict[str, str]) -> dict[str, object]:
        unset = {"config.observation_filter": "the chosen one"} if spec.is_tuned else {}
        digests = {f"images.{name}": images[name][-12:] for name in shared}
        return unset | differences.flat(spec) | digests

    return differences.between(flat(trained.spec, trained.images), flat(spec, images))


def progress_at(record: Record, checkpoint: Checkpoint, changed: dict[str, list[str]]) -> Progress:
    """A return that was earned in another task meets no stop rule."""
    scored_after = (record.undo or record).scored_after
    other_task = checkpoint.id <= scored_after or differences.of_scoring(changed)
    return checkpoint.progress.without_returns() if other_task else checkpoint.progress


def take(draft: Draft, request: Request, start: Checkpoint | None) -> None:
    record = draft.record
    spec, images = request.spec or record.spec, request.images
    changed = values(record, spec, images)
    if changed and record.latest and not record.undo:
        kept = {name: getattr(record, name) for name in Undo.model_fields.keys() - {"at"}}
        record.undo = Undo(**kept, at=draft.now)
    _forget_untrained(record)
    record.spec, record.images, record.version = spec, images, VERSION
    if not changed:
        return
    change = Change(
        at=draft.now,
        after=record.high_water,
        env_steps=start.progress.env_steps if start else 0,
        values=dict(list(changed.items())[:_MOST_KEYS]),
        keep_replay=request.keep_replay,
    )
    record.changes = [*record.changes, change][-_MOST_CHANGES:]
    for line in change.lines[:_MOST_EVENTS]:
        draft.note("note", line)
    if (more := len(changed) - _MOST_EVENTS) > 0:
        draft.note("note", f"changed {more} more keys; see `changes` in the status")
    if "config.train_batch_size_per_learner" in changed or differences.of_scoring(changed):
        record.envs_per_runner = None  # To be measured again.
    if start and differences.of_scoring(changed):
        record.scored_after = record.high_water
        draft.note("note", "earlier scores no longer compete for best")


def undo(draft: Draft) -> None:
    record, was = draft.record, draft.record.undo
    if was is None:
        return
    record.spec, record.images, record.version = was.spec, was.images, was.version
    _forget_untrained(record)
    record.undo = None
    if checkpoint := record.checkpoint(was.latest):
        checkpoints.go_back(record, checkpoint)
    draft.note("note", "the changes are undone, so the run can be resumed as it was")


def _forget_untrained(record: Record) -> None:
    """A change that never trained has changed nothing, such as a misspelt `env`."""
    if was := record.undo:
        record.scored_after = was.scored_after
        record.envs_per_runner = was.envs_per_runner
        record.changes = [change for change in record.changes if change.at < was.at]
