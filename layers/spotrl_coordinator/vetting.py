"""Holds a valid spec to the stack's limits, and pins what it refers to."""

import hashlib
from collections.abc import Iterator
from fnmatch import fnmatchcase

from spotrl_contract import keys
from spotrl_contract.files import RefusedError
from spotrl_contract.spec import Spec
from spotrl_coordinator.cloud import Cloud
from spotrl_coordinator.settings import Settings

MAX_SOURCE_BYTES = 1024**3


def vet(cloud: Cloud, spec: Spec, pinned: dict[str, str]) -> dict[str, str]:
    """Returns the digest of every image that the spec needs, keeping those already `pinned`."""
    problems, images = list(_over_limits(spec, cloud.settings)), dict(pinned)
    needed = {group.image_name: key for key, group in reversed(spec.groups.items())}
    for image, key in needed.items():
        try:
            images[image] = images.get(image) or cloud.registry.pin(image)
        except RefusedError as refusal:
            problems.append(f"{key}.image: {refusal}")
    if problems:
        raise RefusedError(*problems)
    return images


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
    if spec.stop.time and spec.stop.time > settings.max_run_time:
        yield f"stop.time: is longer than the stack's MaxRunHours ({settings.max_run_hours:g})"


def freeze_source(cloud: Cloud, address: str) -> str:
    """Copies an archive to a key of its own, so that replacing it changes no running run."""
    bucket = cloud.bucket
    folder = f"s3://{bucket.name}/{keys.SOURCES}"
    if not address.startswith(folder):
        raise RefusedError(
            f"source: {address} is not in {folder}. Upload a .tar.gz or .zip of your code there "
            "and name it, or submit with `spotrl run`, which uploads folders"
        )
    entry = bucket.head(address.removeprefix(f"s3://{bucket.name}/"))
    if entry is None:
        raise RefusedError(f"source: {address} does not exist; upload it before the spec")
    if entry.size_bytes > MAX_SOURCE_BYTES:
        raise RefusedError(f"source: {address} is larger than 1 GB; pass data through `inputs`")
    name = hashlib.sha256(f"{entry.key} {entry.etag}".encode()).hexdigest()[:32]
    frozen = f"{keys.SOURCES}frozen/{name}"
    if bucket.head(frozen) is None:
        bucket.copy(entry, frozen)
    return f"s3://{bucket.name}/{frozen}"
