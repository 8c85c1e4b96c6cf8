"""Empties `requests/`: reads what is asked, and writes the receipt once the record has answered."""

from collections.abc import Iterable

from spotrl_contract.errors import RefusedError
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.keys import RequestKind
from spotrl_contract.protocol.record import Receipt, Record
from spotrl_contract.protocol.requests import ExportRequest, StopRequest
from spotrl_contract.spec.checks.validation import check
from spotrl_contract.spec.parse import document
from spotrl_contract.spec.schema import paths
from spotrl_contract.storage import unused
from spotrl_contract.storage.bucket import Stored
from spotrl_coordinator import audit
from spotrl_coordinator.cloud import Cloud
from spotrl_coordinator.decide.facts import Request
from spotrl_coordinator.intake import receipts, resuming, vetting


def read(cloud: Cloud, record: Record) -> list[tuple[Request, Stored]]:
    """Oldest first, so that a stop and a resume mean what their order says."""
    found = []
    for entry in cloud.bucket.entries(f"{keys.REQUESTS}{record.name}/"):
        kind = entry.key.split("/", 2)[2]
        if kind in keys.REQUEST_KINDS and (file := cloud.bucket.get(entry.key, document.MAX_BYTES)):
            try:
                found.append((_parse(cloud, record, kind, file), file))
            except RefusedError as refusal:
                found.append((Request(kind, file.stamp, refusal.problems), file))
            except unused.ClearingError:
                continue
    return sorted(found, key=lambda pair: (pair[1].modified_at, pair[0].kind != "stop"))


def stop_request(file: Stored) -> Request:
    try:
        reason = check(StopRequest, document.read(file.body)).reason
    except RefusedError:  # Machines must not go on billing over a misspelt note.
        reason = None
    return Request("stop", file.stamp, reason=reason)


def _parse(cloud: Cloud, record: Record, kind: RequestKind, file: Stored) -> Request:
    if kind == "stop":
        return stop_request(file)
    asked = paths.read_spec(file.body)
    asked.value = {} if asked.value is None else asked.value
    if kind == "export":
        checkpoint = check(ExportRequest, asked).checkpoint
        images = vetting.pin_images(cloud, record.spec, vetting.kept_images(record))
        return Request(kind, file.stamp, checkpoint=checkpoint, images=images)
    return resuming.parse(cloud, record, asked, file.stamp)


def answer(
    cloud: Cloud,
    file: Stored,
    errors: list[str],
    warnings: Iterable[str] = (),
    name: str | None = None,
) -> None:
    receipt = Receipt(
        upload=receipts.digest(file),
        outcome="refused" if errors else "accepted",
        run=keys.run_of(file.key),
        errors=errors,
        warnings=list(warnings),
    )
    if not errors:
        audit.log(cloud.bucket, file, keys.run_of(file.key), file.key.rpartition("/")[2], name)
    receipts.send(cloud.bucket, file, receipt)
