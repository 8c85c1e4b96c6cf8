"""Points a name at a copy of a run's model, or takes the name away."""

from contextlib import suppress

from spotrl_contract.errors import RefusedError
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.published import Publication
from spotrl_contract.protocol.record import Group, Model
from spotrl_contract.protocol.requests import PublishRequest
from spotrl_contract.spec.checks.validation import check
from spotrl_contract.spec.parse import document
from spotrl_contract.storage import record_store
from spotrl_contract.storage.bucket import (
    ABSENT,
    Bucket,
    ConflictError,
    Entry,
    MissingError,
    Stored,
)
from spotrl_coordinator.cloud import Cloud
from spotrl_coordinator.intake import requests

MAX_BYTES = 100 * 1024**2  # The function holds four models in its memory.


def take(cloud: Cloud, file: Stored, kind: str) -> None:
    """After a conflict the request stays in its inbox, and is taken again."""
    try:
        asked = document.read(file.body)
        asked.value = {} if asked.value is None else asked.value
        request = check(PublishRequest, asked)
        with suppress(ConflictError, MissingError):
            if kind == "publish":
                _publish(cloud.bucket, file, request)
            else:
                _unpublish(cloud.bucket, file, request)
            requests.answer(cloud, file, [], name=request.name)
    except RefusedError as refusal:
        requests.answer(cloud, file, refusal.problems)


def _publish(bucket: Bucket, file: Stored, request: PublishRequest) -> None:
    run = keys.run_of(file.key)
    model, files = _servable(bucket, run)
    if model.worse_than and not request.force:
        worse = " and ".join(model.worse_than)
        raise RefusedError(
            f"{run}'s model is worse than {worse}; to publish it anyway, add --force"
        )
    prefix = f"{keys.PUBLISHED}{request.name}/{file.stamp}/"
    for entry in files:
        bucket.copy(entry, prefix + entry.key.removeprefix(model.prefix))
    new = Publication(
        name=request.name,
        run=run,
        prefix=prefix,
        at=file.modified_at,
        episode_return=model.episode_return,
        verdict=model.verdict,
    )
    current = _pointer(bucket, file, request.name)
    bucket.put(keys.published(request.name), new.to_bytes(), current.etag if current else ABSENT)


def _unpublish(bucket: Bucket, file: Stored, request: PublishRequest) -> None:
    stored = [entry.key for entry in bucket.entries(f"{keys.PUBLISHED}{request.name}/")]
    # A publication that is under way keeps the files that it is about to point to.
    waiting = [e.key for e in bucket.entries(keys.REQUESTS) if e.key.endswith("/publish")]
    asked = filter(None, (bucket.get(key, document.MAX_BYTES) for key in waiting))
    kept = {keys.POINTER, *(upload.stamp for upload in asked)}
    if current := _pointer(bucket, file, request.name):
        if (run := Publication.model_validate_json(current.body).run) != keys.run_of(file.key):
            raise RefusedError(f"{request.name} is {run}'s model, and stays; ask again, for {run}")
        bucket.discard(current)
    bucket.delete([key for key in stored if key.split("/")[2] not in kept])


def _pointer(bucket: Bucket, file: Stored, name: str) -> Stored | None:
    """A stalled invocation must not undo what was asked for since its own request was answered."""
    current, waiting = bucket.get(keys.published(name)), bucket.get(file.key, document.MAX_BYTES)
    if not waiting or waiting.stamp != file.stamp:
        raise ConflictError(f"{file.key} has been answered")
    return current


def _servable(bucket: Bucket, run: str) -> tuple[Model, list[Entry]]:
    record = record_store.find(bucket, run)
    if record is None:
        raise RefusedError(f"there is no run {run}")
    if isinstance(record, Group):
        raise RefusedError(str(record_store.GroupError(record)))
    if record.model is None:
        raise RefusedError(f"{run} has no model yet")
    if record.spec.command:
        raise RefusedError(f"{run} ran a command, whose files spotrl cannot serve")
    names = keys.CARD, keys.ONNX_MODEL
    files = [e for e in bucket.entries(record.model.prefix) if e.key.rpartition("/")[2] in names]
    if sum(entry.size_bytes for entry in files) > MAX_BYTES:
        raise RefusedError(f"{run}'s model is larger than 100 MB; serve it from an endpoint")
    if not files:
        raise RefusedError(f"{run}'s model is gone; export it again")
    return record.model, files
