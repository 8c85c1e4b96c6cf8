"""Holds a valid spec to the stack's limits, and pins its images."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from spotrl_contract.errors import RefusedError
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Record
from spotrl_contract.spec.checks import search_checks
from spotrl_contract.spec.checks.validation import varied
from spotrl_contract.spec.schema.model import Spec
from spotrl_contract.storage import unused
from spotrl_contract.version import VERSION
from spotrl_coordinator.adapters import isolation
from spotrl_coordinator.cloud import Cloud
from spotrl_coordinator.settings import Settings


def vet(cloud: Cloud, spec: Spec, pinned: dict[str, str]) -> dict[str, str]:
    """Returns the digest of every image that the spec needs, keeping those already `pinned`."""
    if unused.is_being_cleared(cloud.bucket, cloud.now()):
        raise unused.ClearingError
    trials = search_checks.variants(spec, spec.search, varied) if spec.search else [spec]
    images: dict[str, str] = {}
    for variant in {_demands(trial): trial for trial in trials}.values():
        images |= _vet(cloud, variant, pinned)
    return images


def _demands(spec: Spec) -> str:
    """Specs that agree in this need the same of the stack."""
    return repr((spec.groups, spec.stop and spec.stop.time))


def _vet(cloud: Cloud, spec: Spec, pinned: dict[str, str]) -> dict[str, str]:
    problems = list(_over_limits(spec, cloud.settings))
    problems += [*_unreadable_inputs(cloud, spec), *_unreadable_secrets(cloud, spec)]
    if cloud.settings.launcher_role:
        problems += isolation.faults(spec)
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
