"""Empties `jobs/`: a file starts a run, repeats one, or is refused, and always gets a receipt."""

import hashlib
import itertools
import re
from collections.abc import Iterator

from spotrl_contract.errors import RefusedError
from spotrl_contract.protocol.record import Answer, Group, Receipt, Record
from spotrl_contract.spec import presets
from spotrl_contract.spec.checks.validation import check_spec
from spotrl_contract.spec.parse import document
from spotrl_contract.spec.schema import paths
from spotrl_contract.spec.schema.model import Spec, name_from_file
from spotrl_contract.storage.bucket import Stored
from spotrl_coordinator import audit
from spotrl_coordinator.cloud import Cloud, logger
from spotrl_coordinator.decide.search import controller
from spotrl_coordinator.intake import creation, freezing, receipts, vetting

_SUFFIXES = (".yaml", ".yml", ".json")


def submit(cloud: Cloud, key: str) -> list[str]:
    """Returns the runs to step."""
    upload = cloud.bucket.get(key, document.MAX_BYTES)
    if upload is None or key.endswith("/"):
        return []
    try:
        receipt = _start(cloud, upload)
    except RefusedError as refusal:
        receipt = Receipt(
            upload=receipts.digest(upload), outcome="refused", errors=refusal.problems
        )
    logger.info("spec answered", key=key, outcome=receipt.outcome, run=receipt.run)
    if receipt.run and receipt.outcome == "started":
        audit.log(cloud.bucket, upload, receipt.run, "submit")
    receipts.send(cloud.bucket, upload, receipt)
    return receipt.runs or ([receipt.run] if receipt.run else [])


def _accept(cloud: Cloud, upload: Stored) -> tuple[Spec, dict[str, str], list[str]]:
    """The spec with its files frozen, its images' digests, and any warnings."""
    if not upload.key.lower().endswith(_SUFFIXES):
        raise RefusedError(f"a spec's file name must end in {', '.join(_SUFFIXES)}")
    spec, warnings = check_spec(presets.extended(paths.read_spec(upload.body)))
    images = vetting.vet(cloud, spec, {})
    most = controller.most_parallel(cloud.settings.max_concurrent_runs)
    if spec.search and spec.search.parallel > most:
        warnings.append(
            f"search.parallel: at most {most} trials will train at once, which leaves other runs "
            "one of the stack's MaxConcurrentRuns"
        )
    frozen = {
        "source": [freezing.source(cloud.bucket, address) for address in spec.source],
        "warm_start": freezing.warm_start(cloud.bucket, spec),
        "baselines": freezing.baselines(cloud.bucket, spec),
    }
    return spec.model_copy(update=frozen), images, warnings


def _start(cloud: Cloud, upload: Stored) -> Receipt:
    spec, images, warnings = _accept(cloud, upload)
    identity = hashlib.sha256(repr((upload.key, upload.body, spec.source)).encode()).hexdigest()
    answers = {"submit": Answer(request=upload.stamp)}
    seeds = spec.seed if isinstance(spec.seed, list) else []

    def claim_run(name: str, seed: object, group: str | None = None) -> Record | Group | None:
        if seed is None and spec.search:  # All of its trials follow from one.
            seed = int(identity[:7], 16)
        own_spec = spec.model_copy(update={"name": name, "seed": seed})
        record = creation.record(cloud, own_spec, images, upload.key, identity)
        record.group, record.answers = group, answers
        return creation.claim(cloud, record)

    def claim_group(name: str) -> Record | Group | None:
        group = Group(
            name=name,
            runs=[f"{name}.seed{seed}" for seed in seeds],
            upload_key=upload.key,
            upload=identity,
            created_at=cloud.now(),
            answers=answers,
        )
        return creation.claim(cloud, group)

    note = None
    for name in _names(spec, upload):
        holder = claim_group(name) if seeds else claim_run(name, spec.seed)
        if holder and holder.upload == identity:
            break
        state = f"a run that is {holder.state}" if isinstance(holder, Record) else "a group"
        note = note or f"{name} is taken by {state if holder else 'a run that is damaged'}"
    assert holder
    members = holder.runs if isinstance(holder, Group) else []
    claimed = [claim_run(run, seed, name) for run, seed in zip(members, seeds, strict=True)]
    for record in claimed or [holder]:
        if isinstance(record, Record):
            creation.write_spec(cloud.bucket, record)
    return Receipt(
        upload=receipts.digest(upload),
        outcome="started" if holder.answers["submit"].request == upload.stamp else "repeated",
        run=name,
        runs=members,
        warnings=warnings,
        note=note,
    )


def _names(spec: Spec, upload: Stored) -> Iterator[str]:
    # Names like `job.seed1` are kept for the runs of groups.
    name = re.sub(r"\.(seed\d+)$", r"-\1", spec.name or name_from_file(upload.key))
    longest = 46 if spec.search else 48 if isinstance(spec.seed, list) else 64
    yield name[:longest]
    yield from (f"{name[: longest - 6]}-{attempt}" for attempt in itertools.count(2))
