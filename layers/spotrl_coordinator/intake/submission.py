"""Empties `jobs/`: a file starts a run, repeats one, or is refused, and always gets a receipt."""

import hashlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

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
from spotrl_coordinator.intake.creation import claim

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


def _start(cloud: Cloud, upload: Stored) -> Receipt:
    if not upload.key.lower().endswith(_SUFFIXES):
        raise RefusedError(f"a spec's file name must end in {', '.join(_SUFFIXES)}")
    spec, warnings = check_spec(presets.extended(paths.read_spec(upload.body)))
    images = vetting.vet(cloud, spec, {})
    sources = [freezing.source(cloud.bucket, address) for address in spec.source]
    frozen = {
        "source": sources,
        "warm_start": freezing.warm_start(cloud.bucket, spec),
        "baselines": freezing.baselines(cloud.bucket, spec),
    }
    spec = spec.model_copy(update=frozen)
    identity = hashlib.sha256(repr((upload.key, upload.body, sources)).encode()).hexdigest()
    maker = _Maker(cloud, spec, images, identity, upload)
    # Names like `job.seed1` are kept for the runs of groups.
    first_name = re.sub(r"\.(seed\d+)$", r"-\1", spec.name or name_from_file(upload.key))
    seeds = spec.seed if isinstance(spec.seed, list) else []
    longest, note = 46 if spec.search else 48 if seeds else 64, None
    for attempt in itertools.count(1):
        name = first_name[:longest] if attempt == 1 else f"{first_name[: longest - 6]}-{attempt}"
        holder = claim(cloud, maker.group(name, seeds) if seeds else maker.run(name, spec.seed))
        if holder and holder.upload == identity:
            break
        state = f"a run that is {holder.state}" if isinstance(holder, Record) else "a group"
        note = note or f"{name} is taken by {state if holder else 'a run that is damaged'}"
    assert holder
    members = holder.runs if isinstance(holder, Group) else []
    claimed = [claim(cloud, maker.run(n, s, name)) for n, s in zip(members, seeds, strict=True)]
    for record in claimed or [holder]:
        if isinstance(record, Record):
            creation.write_spec(cloud.bucket, record)
    return Receipt(
        upload=receipts.digest(upload),
        outcome="started" if holder.answers["submit"].request == upload.stamp else "repeated",
        run=name,
        runs=members,
        warnings=[*warnings, *_warnings(cloud, spec)],
        note=note,
    )


def _warnings(cloud: Cloud, spec: Spec) -> Iterator[str]:
    most = controller.most_parallel(cloud.settings.max_concurrent_runs)
    if spec.search and spec.search.parallel > most:
        yield (
            f"search.parallel: at most {most} trials will train at once, which leaves other runs "
            "one of the stack's MaxConcurrentRuns"
        )


@dataclass(frozen=True)
class _Maker:
    cloud: Cloud
    spec: Spec
    images: dict[str, str]
    identity: str
    upload: Stored

    def group(self, name: str, seeds: list[int]) -> Group:
        return Group(
            name=name,
            runs=[f"{name}.seed{seed}" for seed in seeds],
            upload_key=self.upload.key,
            upload=self.identity,
            created_at=self.cloud.now(),
            answers=self._answers,
        )

    def run(self, name: str, seed: object, group: str | None = None) -> Record:
        if seed is None and self.spec.search:  # All of its trials follow from one.
            seed = int(self.identity[:7], 16)
        spec = self.spec.model_copy(update={"name": name, "seed": seed})
        made = creation.record(self.cloud, spec, self.images, self.upload.key, self.identity)
        return made.model_copy(update={"group": group, "answers": self._answers})

    @property
    def _answers(self) -> dict[str, Answer]:
        return {"submit": Answer(request=self.upload.stamp)}
