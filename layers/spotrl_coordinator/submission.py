"""Empties `jobs/`: a file starts a run, repeats one, or is refused, and always gets a receipt."""

import hashlib
import itertools
import json
import secrets
from contextlib import suppress

from spotrl_contract import document, keys, records
from spotrl_contract.bucket import ABSENT, ConflictError, Stored
from spotrl_contract.files import RefusedError
from spotrl_contract.record import Event, Receipt, Record
from spotrl_contract.spec import Spec, name_from_file
from spotrl_contract.spec_checks import check_spec
from spotrl_coordinator import queue, vetting
from spotrl_coordinator.cloud import Cloud, logger

_SUFFIXES = (".yaml", ".yml", ".json")


def submit(cloud: Cloud, key: str) -> str | None:
    """Returns the run to step, if there is one."""
    upload = cloud.bucket.get(key, document.MAX_BYTES)
    if upload is None or key.endswith("/"):
        return None
    try:
        receipt = _start(cloud, upload)
    except RefusedError as refusal:
        digest = hashlib.sha256(upload.body).hexdigest()
        receipt = Receipt(upload=digest, outcome="refused", errors=refusal.problems)
    logger.info("spec answered", key=key, outcome=receipt.outcome, run=receipt.run)
    cloud.bucket.put(keys.receipt(key), receipt.to_bytes())
    cloud.bucket.discard(upload)
    return receipt.run


def _start(cloud: Cloud, upload: Stored) -> Receipt:
    if not upload.key.lower().endswith(_SUFFIXES):
        raise RefusedError(f"a spec's file name must end in {', '.join(_SUFFIXES)}")
    spec = check_spec(document.read(upload.body))
    images = vetting.vet(cloud, spec, {})
    sources = [vetting.freeze_source(cloud, address) for address in spec.source]
    warm_start = spec.warm_start and vetting.freeze_warm_start(cloud, spec.warm_start)
    spec = spec.model_copy(update={"source": sources, "warm_start": warm_start})
    identity = hashlib.sha256(repr((upload.key, upload.body, sources)).encode()).hexdigest()
    first_name = spec.name or name_from_file(upload.key)
    note = None
    for attempt in itertools.count(1):
        name = first_name if attempt == 1 else f"{first_name[:58]}-{attempt}"
        record = _claim(cloud, name, spec, images, identity, upload)
        if record and record.upload == identity:
            break
        note = note or f"{name} is taken by a run that is {record.state if record else 'damaged'}"
    assert record
    frozen = {"format": 1, **record.spec.model_dump(mode="json"), "images": record.images}
    while cloud.bucket.head(keys.RunKeys(name).spec) is None:
        with suppress(ConflictError):
            cloud.bucket.put(keys.RunKeys(name).spec, json.dumps(frozen, indent=1).encode(), ABSENT)
    return Receipt(
        upload=hashlib.sha256(upload.body).hexdigest(),
        outcome="started" if record.answers["submit"].request == upload.stamp else "repeated",
        run=name,
        note=note,
    )


def _claim(
    cloud: Cloud, name: str, spec: Spec, images: dict[str, str], identity: str, upload: Stored
) -> Record | None:
    """The record that holds this name, which is a new one if none did."""
    while True:
        try:
            if found := records.load(cloud.bucket, name):
                return found[0]
        except records.DamagedError:
            return None
        now = cloud.now()
        record = Record.model_validate(
            {
                "name": name,
                "id": secrets.token_hex(6),
                "upload_key": upload.key,
                "upload": identity,
                "created_at": now,
                "state_since": now,
                "spec": spec.model_copy(update={"name": name}),
                "images": images,
                "answers": {"submit": {"request": upload.stamp}},
                "events": [Event(number=1, at=now, kind="run", text=f"accepted as {name}")],
            }
        )
        queue.mark(cloud.bucket, record)
        try:
            cloud.bucket.put(keys.RunKeys(name).status, record.to_bytes(), ABSENT)
        except ConflictError:
            continue
        return record
