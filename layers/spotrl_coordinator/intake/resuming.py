"""Reads a request to resume: the spec that it asks for, and whether the run can take that."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from spotrl_contract.errors import RefusedError
from spotrl_contract.protocol.record import Record
from spotrl_contract.protocol.requests import ResumeRequest
from spotrl_contract.spec import differences, presets
from spotrl_contract.spec.checks.validation import check, check_changed, check_spec
from spotrl_contract.spec.overrides import merge
from spotrl_contract.spec.parse.document import Document
from spotrl_contract.spec.schema.model import Spec
from spotrl_coordinator.cloud import Cloud
from spotrl_coordinator.decide.facts import Request
from spotrl_coordinator.decide.run import changes
from spotrl_coordinator.intake import freezing, search_changes, vetting


def parse(cloud: Cloud, record: Record, asked: Document, stamp: str) -> Request:
    request, wanted = _wanted(record, asked)
    spec, warnings = _checked(record, wanted)
    warnings += _without_effect(record, spec)
    may_renew = not record.search or search_changes.may_be_mended(record)
    kept = {} if request.renew_images and may_renew else vetting.kept_images(record)
    images = vetting.vet(cloud, spec, kept)
    if may_renew:
        warnings += _newer_images(cloud, spec, images)
    own = {
        "name": record.name,
        "seed": _seed(record, spec),
        "prices": _prices(record, spec),
        "warm_start": _warm_start(cloud, record, spec),
        "baselines": freezing.baselines(cloud.bucket, spec),
        "source": [
            address if address in record.spec.source else freezing.source(cloud.bucket, address)
            for address in spec.source
        ],
    }
    spec = spec.model_copy(update=own)
    if problems := list(search_changes.misfits(record, spec, images)):
        raise RefusedError(*problems)
    if record.latest and (problems := list(_misfits(record, spec, images))):
        raise RefusedError(*problems)
    return Request(
        "resume",
        stamp,
        checkpoint=request.checkpoint,
        spec=spec,
        images=images,
        keep_replay=request.keep_replay,
        warnings=warnings,
    )


def _wanted(record: Record, asked: Document) -> tuple[ResumeRequest, Document]:
    given: dict[str, Any] = asked.value if isinstance(asked.value, dict) else {}
    of_spec = given.keys() - ResumeRequest.model_fields.keys()
    if isinstance(given.get("checkpoint"), dict):  # The spec's section, and no checkpoint's id.
        of_spec.add("checkpoint")
    merged = {key: given.pop(key) for key in of_spec}
    request = check(ResumeRequest, asked)
    base = differences.as_trained(record.spec)
    if request.spec is not None:
        whole = presets.extended(Document(request.spec)).value
        base = {"defaults": record.spec.defaults} | whole  # A run keeps those that it began with.
    lines = {path[1:] if path[:1] == ("spec",) else path: n for path, n in asked.lines.items()}
    return request, Document(merge(base, merged), lines)


def _checked(record: Record, wanted: Document) -> tuple[Spec, list[str]]:
    if wanted.value.get("extends"):
        raise RefusedError("extends: belongs in a whole spec, under the key `spec`")
    stored = differences.as_trained(record.spec, include={"algorithm", "config"})
    if not record.search and all(wanted.value.get(key) == value for key, value in stored.items()):
        return check_changed(wanted), []
    return check_spec(wanted)


def _without_effect(record: Record, spec: Spec) -> Iterator[str]:
    if spec.name not in (None, record.name):
        yield "name: has no effect, since a run keeps its name"
    if record.latest and spec.warm_start not in (None, record.spec.warm_start):
        yield "warm_start: has no effect, since the run goes on from its own checkpoint"


def _newer_images(cloud: Cloud, spec: Spec, images: dict[str, str]) -> Iterator[str]:
    for name in sorted({group.image_name for group in spec.groups.values()}):
        with suppress(RefusedError):  # The tag is gone.
            if cloud.registry.pin(name) != images[name]:
                yield f"the image {name} has been pushed again; the run takes that only with --spec"


def _seed(record: Record, spec: Spec) -> object:
    if record.search and spec.seed is None:
        return record.spec.seed
    if not isinstance(spec.seed, list):
        return spec.seed
    if record.spec.seed not in spec.seed:
        raise RefusedError(f"seed: {record.name} is one run, and needs one seed")
    return record.spec.seed


def _prices(record: Record, spec: Spec) -> dict[str, float]:
    """What was spent on a type counts towards a limit, even if the spec no longer names it."""
    used = {usage.instance_type for usage in record.usage}
    return {name: price for name, price in record.spec.prices.items() if name in used} | spec.prices


def _warm_start(cloud: Cloud, record: Record, spec: Spec) -> object:
    if record.latest or spec.warm_start == record.spec.warm_start:
        return record.spec.warm_start
    return freezing.warm_start(cloud.bucket, spec)


def _misfits(record: Record, spec: Spec, images: dict[str, str]) -> Iterator[str]:
    changed = changes.values(record, spec, images)
    if bool(spec.command) != bool(record.spec.command):
        yield "command: cannot come or go, since the checkpoint would not fit; start a new run"
        return
    if spec.self_play and spec.baselines != record.spec.baselines:
        yield "baselines: a game's scores are against them; try others with `spotrl evaluate`"
    for key in differences.of_networks(changed):
        yield (
            f"{key}: cannot change, since the checkpoint was made with {changed[key][0]}. "
            "Start a new run instead"
        )
