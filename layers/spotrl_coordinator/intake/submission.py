"""Empties `jobs/`: a file starts a run, repeats one, or is refused, and always gets a receipt."""

import hashlib
import itertools
import json
import re
import secrets
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from spotrl_contract.errors import RefusedError
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Answer, Event, Group, Receipt, Record
from spotrl_contract.spec import document, editions, paths, presets
from spotrl_contract.spec.checks import check_spec
from spotrl_contract.spec.model import Spec, name_from_file
from spotrl_contract.storage import record_store
from spotrl_contract.storage.bucket import ABSENT, Bucket, ConflictError, Stored
from spotrl_coordinator import queue
from spotrl_coordinator.cloud import Cloud, logger
from spotrl_coordinator.intake import vetting

_SUFFIXES = (".yaml", ".yml", ".json")


def submit(cloud: Cloud, key: str) -> list[str]:
    """Returns the runs to step."""
    upload = cloud.bucket.get(key, document.MAX_BYTES)
    if upload is None or key.endswith("/"):
        return []
    try:
        receipt = _start(cloud, upload)
    except RefusedError as refusal:
        digest = hashlib.sha256(upload.body).hexdigest()
        receipt = Receipt(upload=digest, outcome="refused", errors=refusal.problems)
    logger.info("spec answered", key=key, outcome=receipt.outcome, run=receipt.run)
    cloud.bucket.put(keys.receipt(key), receipt.to_bytes())
    cloud.bucket.discard(upload)
    return receipt.runs or ([receipt.run] if receipt.run else [])


def _start(cloud: Cloud, upload: Stored) -> Receipt:
    if not upload.key.lower().endswith(_SUFFIXES):
        raise RefusedError(f"a spec's file name must end in {', '.join(_SUFFIXES)}")
    spec, warnings = check_spec(presets.extended(paths.read_spec(upload.body)))
    images = vetting.vet(cloud, spec, {})
    sources = [vetting.freeze_source(cloud, address) for address in spec.source]
    warm_start = spec.warm_start and vetting.freeze_warm_start(cloud, spec.warm_start)
    spec = spec.model_copy(update={"source": sources, "warm_start": warm_start})
    identity = hashlib.sha256(repr((upload.key, upload.body, sources)).encode()).hexdigest()
    maker = _Maker(cloud, spec, images, identity, upload)
    # Names like `job.seed1` are kept for the runs of groups.
    first_name = re.sub(r"\.(seed\d+)$", r"-\1", spec.name or name_from_file(upload.key))
    seeds = spec.seed if isinstance(spec.seed, list) else []
    longest, note = 48 if seeds else 64, None
    for attempt in itertools.count(1):
        name = first_name[:longest] if attempt == 1 else f"{first_name[: longest - 6]}-{attempt}"
        holder = _claim(cloud, maker.group(name, seeds) if seeds else maker.run(name, spec.seed))
        if holder and holder.upload == identity:
            break
        state = f"a run that is {holder.state}" if isinstance(holder, Record) else "a group"
        note = note or f"{name} is taken by {state if holder else 'a run that is damaged'}"
    assert holder
    members = holder.runs if isinstance(holder, Group) else []
    claimed = [_claim(cloud, maker.run(n, s, name)) for n, s in zip(members, seeds, strict=True)]
    for record in claimed or [holder]:
        if isinstance(record, Record):
            _write_spec(cloud.bucket, record)
    return Receipt(
        upload=hashlib.sha256(upload.body).hexdigest(),
        outcome="started" if holder.answers["submit"].request == upload.stamp else "repeated",
        run=name,
        runs=members,
        warnings=[*warnings, *vetting.ignored_by_images(cloud, spec, images)],
        note=note,
    )


@dataclass(frozen=True)
class _Maker:
    cloud: Cloud
    spec: Spec
    images: dict[str, str]
    identity: str
    upload: Stored

    def group(self, name: str, seeds: list[int]) -> Group:
        return Group(name=name, runs=[f"{name}.seed{seed}" for seed in seeds], **self._origin())

    def run(self, name: str, seed: object, group: str | None = None) -> Record:
        now = self.cloud.now()
        return Record(
            name=name,
            id=secrets.token_hex(6),
            group=group,
            state_since=now,
            spec=self.spec.model_copy(update={"name": name, "seed": seed}),
            edition=editions.needed(self.spec),
            images=self.images,
            max_run_hours=self.cloud.settings.max_run_hours,
            events=[Event(number=1, at=now, kind="run", text=f"accepted as {name}")],
            **self._origin(),
        )

    def _origin(self) -> dict[str, Any]:
        return {
            "upload_key": self.upload.key,
            "upload": self.identity,
            "created_at": self.cloud.now(),
            "answers": {"submit": Answer(request=self.upload.stamp)},
        }


def _claim(cloud: Cloud, new: Record | Group) -> Record | Group | None:
    """What holds this name, which is `new` if nothing did."""
    while True:
        try:
            if holder := record_store.find(cloud.bucket, new.name):
                return holder
        except record_store.DamagedError:
            return None
        if isinstance(new, Record):
            queue.mark(cloud.bucket, new)
        with suppress(ConflictError):
            cloud.bucket.put(keys.RunKeys(new.name).status, new.to_bytes(), ABSENT)
            return new


def _write_spec(bucket: Bucket, record: Record) -> None:
    key = keys.RunKeys(record.name).spec
    frozen = {"format": 1, **record.spec.model_dump(mode="json"), "images": record.images}
    while bucket.head(key) is None:
        with suppress(ConflictError):
            bucket.put(key, json.dumps(frozen, indent=1).encode(), ABSENT)
