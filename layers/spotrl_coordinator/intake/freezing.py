"""Copies the files that a spec names, so that no later change of theirs reaches its run."""

from contextlib import suppress

from spotrl_contract.errors import RefusedError
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Record
from spotrl_contract.spec import differences
from spotrl_contract.spec.overrides import merge
from spotrl_contract.spec.schema.model import Spec
from spotrl_contract.spec.schema.sections import Imitation
from spotrl_contract.storage import record_store
from spotrl_contract.storage.bucket import (
    Bucket,
    ConflictError,
    Entry,
    MissingError,
    UnavailableError,
)

MAX_UPLOAD_BYTES = 1024**3
MAX_WARM_START_BYTES = 5 * 1024**3


def source(bucket: Bucket, address: str) -> str:
    return _upload(bucket, "source", address, "a .tar.gz or .zip of your code")


def _upload(bucket: Bucket, key: str, address: str, what: str) -> str:
    folder = f"s3://{bucket.name}/{keys.SOURCES}"
    if not address.startswith(folder):
        raise RefusedError(
            f"{key}: {address} is not in {folder}. Upload {what} there and name it, or submit "
            "with `spotrl run`, which uploads it"
        )
    entry = bucket.head(bucket.key_of(address))
    if entry is None:
        raise RefusedError(f"{key}: {address} does not exist; upload it before the spec")
    if entry.size_bytes > MAX_UPLOAD_BYTES:
        raise RefusedError(f"{key}: {address} is larger than 1 GB; large data goes in `inputs`")
    return _freeze(bucket, entry)


def baselines(bucket: Bucket, spec: Spec) -> dict[str, str]:
    """A run becomes a copy of its model, and so may be deleted or trained on."""

    def frozen(key: str, value: str) -> str:
        if value.startswith("s3://"):
            return _upload(bucket, key, value, "a model.onnx")
        if ":" in value:
            return value
        record = _record(bucket, key, value)
        if not (entry := record.model and bucket.head(record.model.prefix + keys.ONNX_MODEL)):
            raise RefusedError(f"{key}: {value} has no exported model of a single policy")
        if record.spec.env_wrappers != spec.env_wrappers:
            raise RefusedError(f"{key}: {value}'s model takes observations from other env_wrappers")
        return _freeze(bucket, entry)

    return {name: frozen(f"baselines.{name}", value) for name, value in spec.baselines.items()}


def warm_start(bucket: Bucket, spec: Spec) -> str | Imitation | None:
    if spec.imitation and (table := spec.imitation.demonstrations):
        key = "warm_start.demonstrations"
        return Imitation(demonstrations=_upload(bucket, key, table, "the table"))
    if checkpoint := spec.warm_start_checkpoint:
        return _checkpoint(bucket, checkpoint, spec)
    return spec.warm_start


def _record(bucket: Bucket, key: str, run: str) -> Record:
    try:
        found = record_store.load(bucket, run)
    except record_store.DamagedError as error:
        raise RefusedError(f"{key}: {error}") from None
    if found is None:
        raise RefusedError(f"{key}: there is no run {run}")
    return found[0]


def _checkpoint(bucket: Bucket, source: str, spec: Spec) -> str:
    """It is RUN, RUN@CHECKPOINT, or the address of a run's or a checkpoint's folder."""
    place, _, choice = source.partition("@")
    folder = bucket.key_of(place).rstrip("/")
    if folder.startswith("s3://"):
        here = f"s3://{bucket.name}/{keys.SOURCES}"
        raise RefusedError(
            f"warm_start: {source} is in another bucket; copy a checkpoint to {here}"
        )
    if folder.startswith(keys.FROZEN) and bucket.head(folder):  # As a search's best.yaml has it.
        return source
    if "/" not in (run := folder.removeprefix(keys.RUNS)):
        if not (checkpoint := _record(bucket, "warm_start", run).checkpoint(choice or "best")):
            raise RefusedError(f"warm_start: {run} has no checkpoint {choice or 'yet'}")
        folder = keys.RunKeys(run).checkpoint(checkpoint.id).rstrip("/")
    if folder.startswith(keys.RUNS):
        _require_same_acting(bucket, keys.run_of(folder), spec)
    names = keys.TRAINING_STATE, keys.PICKLED_TRAINING_STATE
    if not (entry := next(filter(None, (bucket.head(f"{folder}/{name}") for name in names)), None)):
        raise RefusedError(f"warm_start: there is no checkpoint at {source}")
    if entry.size_bytes > MAX_WARM_START_BYTES:
        raise RefusedError(f"warm_start: {source} is larger than 5 GB; resume its run instead")
    return _freeze(bucket, entry)


def _require_same_acting(bucket: Bucket, run: str, spec: Spec) -> None:
    """The head checks again, but only the record says how an older checkpoint acts."""
    with suppress(record_store.DamagedError):
        found = record_store.load(bucket, run)
        if found and not (found[0].spec.entry_point or spec.entry_point):
            config = (found[0].chosen or {}).get("config", found[0].spec.config)
            theirs = differences.acting(config)
            ours = differences.acting(merge(config, spec.config) if spec.is_tuned else spec.config)
            if problems := [f"warm_start: {why}" for why in differences.of_acting(theirs, ours)]:
                raise RefusedError(*problems)


def _freeze(bucket: Bucket, entry: Entry) -> str:
    if entry.key.startswith(keys.FROZEN):
        return f"s3://{bucket.name}/{entry.key}"
    frozen = keys.frozen(entry.key, entry.etag)
    try:
        if bucket.head(frozen) is None:
            bucket.copy(entry, frozen)
    except (ConflictError, MissingError) as error:
        raise UnavailableError(f"{entry.key} changed while it was being copied") from error
    return f"s3://{bucket.name}/{frozen}"
