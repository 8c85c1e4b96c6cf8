"""The export job turns one checkpoint into a model. The record's pointer publishes it."""

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.node_files import ModelManifest, Scores
from spotrl_contract.protocol.record import EXPORT, ExportOrder, Job, Model
from spotrl_coordinator.decide.draft import Draft
from spotrl_coordinator.decide.run import checkpoints


def order(draft: Draft, choice: str) -> None:
    record, checkpoint = draft.record, draft.record.checkpoint(choice)
    checkpoints.close(record)
    if checkpoint is None:
        draft.end(EXPORT, "failed", f"export: checkpoint {choice} is corrupt; choose another")
    else:
        record.export = ExportOrder(choice=choice, checkpoint=checkpoint.id)
        record.export_ending = None


def choose_again(draft: Draft, job: Job) -> None:
    draft.release(job, "its checkpoint is corrupt")
    if draft.record.export:
        order(draft, draft.record.export.choice)


def publish(draft: Draft) -> None:
    record, job, manifest = draft.record, draft.job(EXPORT), draft.seen.model
    if job is None or manifest is None or record.export is None:
        return
    take(draft, job, manifest, record.export.checkpoint)
    record.export = None
    draft.release(job, "the model is published")


def take(draft: Draft, job: Job, manifest: ModelManifest, checkpoint: str) -> None:
    draft.record.model = Model(
        prefix=keys.RunKeys(draft.record.name).model(job.name),
        checkpoint=checkpoint,
        **manifest.model_dump(include=set(Scores.model_fields)),
    )
    for note in manifest.notes:
        draft.note("note", note, job)
    score = "" if manifest.episode_return is None else f"; it scores {manifest.episode_return:.1f}"
    draft.note("run", f"published the model of checkpoint {checkpoint}{score}", job)
