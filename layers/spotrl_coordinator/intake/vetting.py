"""Holds a valid spec to the stack's limits, and pins what it refers to."""

from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase

from spotrl_contract.errors import RefusedError
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Record
from spotrl_contract.spec import differences
from spotrl_contract.spec.checks import search_checks
from spotrl_contract.spec.checks.validation import varied
from spotrl_contract.spec.overrides import merge
from spotrl_contract.spec.schema.model import Spec
from spotrl_contract.storage import record_store, unused
from spotrl_contract.storage.bucket import (
    Bucket,
    ConflictError,
    Entry,
    MissingError,
    UnavailableError,
)
from spotrl_contract.version import VERSION
from spotrl_coordinator.adapters import isolation
from spotrl_coordinator.cloud import Cloud
from spotrl_coordinator.settings import Settings

MAX_SOURCE_BYTES = 1024**3
MAX_WARM_START_BYTES = 5 * 1024**3


def vet(cloud: Cloud, spec: Spec, pinned: dict[str, str]) -> dict[str, str]:
    """Returns the digest of every image that the spec needs, keeping those already `pinned`."""
    if unused.is_being_cleared(cloud.bucket, cloud.now()):
        raise unused.ClearingError
    trials = search_checks.variants(spec, spec.search, varied) if spec.search else [spec]
    images: dict[str, str] = {}
    for each in {_demands(trial): trial for trial in trials}.values():
        images |= _vet(cloud, each, pinned)
    return images


def _demands(spec: Spec) -> str:
    """Specs that agree in this need the same of the stack."""
    return repr((spec.groups, spec.stop and spec.stop.time))


def _vet(cloud: Cloud, spec: Spec, pinned: dict[str, str]) -> dict[str, str]:
    problems = list(_over_limits(spec, cloud.settings))
    problems += [*_unreadable_inputs(cloud, spec), *_unreadable_secrets(cloud, spec)]
    problems += isolation.faults(spec) if cloud.settings.launcher_role else ()
    if spec.limits.dollars and (unpriced := sorted(spec.instance_types - spec.prices.keys())):
        problems.append(
            f"limits.dollars: needs the price of {', '.join(unpriced)}; give dollars an hour "
            "under `prices`, or submit with a client that can read AWS's Price List"
        )
    if spec.requirements:
        problems.append(
            "requirements: only the client can install them; submit with `spotrl run`, or set this "
            "to null and use an image that has them"
        )
    try:
        images = pin_images(cloud, spec, pinned)
    except RefusedError as refusal:
        problems += refusal.problems
    if problems:
        raise RefusedError(*problems)
    return images


def pin_images(cloud: Cloud, spec: Spec, pinned: dict[str, str]) -> dict[str, str]:
    images, problems = dict(pinned), []
    needed = {group.image_name: key for key, group in reversed(spec.groups.items())}
    for image, key in needed.items():
        try:
            images[image] = images.get(image) or cloud.registry.pin_current(image)
        except RefusedError as refusal:
            problems.append(f"{key}.image: {refusal}")
    if problems:
        raise RefusedError(*problems)
    return images


def kept_images(record: Record) -> dict[str, str]:
    """A run keeps its images, until the stack is upgraded."""
    return record.images if record.version == VERSION else {}


def _over_limits(spec: Spec, settings: Settings) -> Iterator[str]:
    allowed = settings.allowed_instance_types
    for key, group in spec.groups.items():
        for name in group.instance_type:
            if not any(fnmatchcase(name, pattern) for pattern in allowed):
                yield (
                    f"{key}.instance_type: {name} is not among the stack's "
                    f"AllowedInstanceTypes ({', '.join(allowed)})"
                )
    if spec.instances > settings.max_instances_per_run:
        yield (
            f"count: {spec.instances} machines are more than the stack's "
            f"MaxInstancesPerRun ({settings.max_instances_per_run})"
        )
    for key, value in settings.job_tags.items():
        if spec.tags.get(key, value) != value:
            yield f"tags.{key}: the stack's JobTags set this to {value}"
    lengths = {
        "stop.time": spec.stop and spec.stop.time,
        "deadline": spec.deadline and spec.deadline.within,
    }
    for key, length in lengths.items():
        if length and length > settings.max_run_time:
            yield f"{key}: is longer than the stack's MaxRunHours ({settings.max_run_hours:g})"


def _unreadable_inputs(cloud: Cloud, spec: Spec) -> Iterator[str]:
    bucket, others = cloud.bucket, cloud.settings.input_buckets
    own = f"s3://{bucket.name}/{keys.INPUTS}"
    for name, address in spec.inputs.items():
        if address.startswith(own):
            if next(bucket.entries(bucket.key_of(address)), None) is None:
                yield f"inputs.{name}: there is nothing at {address}; upload it before the spec"
        elif not any(f"{address}/".startswith(f"s3://{other}/") for other in others):
            yield (
                f"inputs.{name}: {address} is neither in {own} nor in one of the stack's "
                "InputBuckets. `spotrl run` uploads a folder for you"
            )


def _unreadable_secrets(cloud: Cloud, spec: Spec) -> Iterator[str]:
    """No message repeats a name, which by mistake may be the secret itself."""
    allowed = cloud.settings.allowed_secrets
    if spec.secrets and cloud.settings.is_closed:
        yield "secrets: jobs cannot reach Secrets Manager; set the stack's InternetAccess to true"
    for variable, name in spec.secrets.items():
        if not fnmatchcase(name, allowed):
            prefix = allowed.removesuffix("*") or "it has none"
            yield f"secrets.{variable}: must start with the stack's SecretsPrefix ({prefix})"
        elif not cloud.secrets.has(name):
            region = cloud.settings.region
            yield f"secrets.{variable}: the stack finds no secret of that name in {region}"


def freeze_source(cloud: Cloud, address: str) -> str:
    """Copies an archive to a key of its own, so that replacing it changes no running run."""
    bucket = cloud.bucket
    folder = f"s3://{bucket.name}/{keys.SOURCES}"
    if not address.startswith(folder):
        raise RefusedError(
            f"source: {address} is not in {folder}. Upload a .tar.gz or .zip of your code there "
            "and name it, or submit with `spotrl run`, which uploads folders"
        )
    entry = bucket.head(bucket.key_of(address))
    if entry is None:
        raise RefusedError(f"source: {address} does not exist; upload it before the spec")
    if entry.size_bytes > MAX_SOURCE_BYTES:
        raise RefusedError(f"source: {address} is larger than 1 GB; keep only code in it")
    return _freeze(bucket, entry)


def freeze_warm_start(cloud: Cloud, spec: Spec) -> str | None:
    """It is RUN, RUN@CHECKPOINT, or the address of a run's or a checkpoint's folder."""
    if not (source := spec.warm_start):
        return None
    bucket, (place, _, choice) = cloud.bucket, source.partition("@")
    folder = bucket.key_of(place).rstrip("/")
    if folder.startswith("s3://"):
        here = f"s3://{bucket.name}/{keys.SOURCES}"
        raise RefusedError(
            f"warm_start: {source} is in another bucket; copy a checkpoint to {here}"
        )
    if folder.startswith(keys.FROZEN) and bucket.head(folder):  # As a search's best.yaml has it.
        return source
    if "/" not in (run := folder.removeprefix(keys.RUNS)):
        try:
            found = record_store.load(bucket, run)
        except record_store.DamagedError as error:
            raise RefusedError(f"warm_start: {error}") from None
        if not (checkpoint := found and found[0].checkpoint(choice or "best")):
            lack = (
                f"{run} has no checkpoint {choice or 'yet'}" if found else f"there is no run {run}"
            )
            raise RefusedError(f"warm_start: {lack}")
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
    frozen = keys.frozen(entry.key, entry.etag)
    try:
        if bucket.head(frozen) is None:
            bucket.copy(entry, frozen)
    except (ConflictError, MissingError) as error:
        raise UnavailableError(f"{entry.key} changed while it was being copied") from error
    return f"s3://{bucket.name}/{frozen}"
