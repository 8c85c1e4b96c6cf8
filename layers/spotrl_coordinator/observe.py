"""Reads a run's files and jobs, with as few calls as the decision allows.

The order matters. A head writes its checkpoint, then its termination, then exits, and only then
can a new boot write an IP file. Reading in the opposite order never sees an effect without its
cause.
"""

import itertools
import re
from collections import defaultdict
from typing import TypeVar

from pydantic import ValidationError

from spotrl_contract.protocol import keys, node_files
from spotrl_contract.protocol.file import File
from spotrl_contract.protocol.node_files import (
    CheckpointManifest,
    Heartbeat,
    IpConfig,
    Manifest,
    ModelManifest,
    Ready,
    Termination,
)
from spotrl_contract.protocol.record import EXPORT, HEAD_HOST, PRIMARY, Head, Record
from spotrl_contract.spec.schema.values import CHECKPOINT_ID
from spotrl_contract.storage.bucket import Entry
from spotrl_coordinator import searches
from spotrl_coordinator.cloud import Cloud, logger
from spotrl_coordinator.decide.facts import (
    Boot,
    JobReport,
    Observation,
    Upload,
    Zones,
    newest_by_host,
)
from spotrl_coordinator.decide.run import checkpoints, jobs, zones

NodeFile = TypeVar("NodeFile", bound=File)
AnyManifest = TypeVar("AnyManifest", bound=Manifest)

# Bounds on one step's work, whatever a run has written.
_MOST_KEYS = 20_000
_MOST_DESCRIBES = 25
_MOST_NEW_CHECKPOINTS = 100
_BOOT_FILE = re.compile(r"([\w-]+)/(algo-\d+)/([\w-]{1,64})/([\w.]+)")


def observe(cloud: Cloud, record: Record, woken_job: str | None) -> Observation:
    observer, now = _Observer(cloud, record), cloud.now()
    boots = observer.boots() if record.jobs else {}
    asks = observer.asks(boots)
    reports = observer.reports(boots, woken_job)
    if asks or any(report.status == "ended" for report in reports.values()):
        boots = observer.boots()
    observer.read_files(boots, asks)
    has_uploads = record.epoch > 0 and record.state != "queued"
    uploads, backlog = observer.uploads() if has_uploads else ([], False)
    return Observation(
        now=now,
        job_prefix=cloud.settings.job_prefix,
        max_run_time=cloud.settings.max_run_time,
        zones=observer.zones,
        places=cloud.settings.max_concurrent_runs,
        trials=searches.reports(cloud.bucket, record),
        boots=boots,
        reports=reports,
        uploads=uploads,
        backlog=backlog,
        model=observer.model(boots),
    )


def _is_answered(boot: Boot, head: Head) -> bool:
    """A file from before the last grant cannot name the present epoch."""
    return boot.id == head.boot or boot.written_at[keys.IP] < head.granted_at.replace(microsecond=0)


class _Observer:
    def __init__(self, cloud: Cloud, record: Record) -> None:
        self._cloud, self._record, self._keys = cloud, record, keys.RunKeys(record.name)

    def boots(self) -> dict[str, list[Boot]]:
        found: dict[tuple[str, ...], Boot] = {}
        for entry in self._list(self._keys.nodes):
            if match := _BOOT_FILE.fullmatch(entry.key.removeprefix(self._keys.nodes)):
                job, host, boot_id, name = match.groups()
                boot = found.setdefault((job, host, boot_id), Boot(job, host, boot_id))
                boot.written_at[name] = entry.modified_at
        by_job = defaultdict(list)
        for _, boot in sorted(found.items()):  # A boot's id begins with its start time.
            by_job[boot.job].append(boot)
        return dict(by_job)

    def asks(self, boots: dict[str, list[Boot]]) -> dict[str, IpConfig]:
        """By boot: the IP files that ask for the next epoch."""
        head = self._record.head
        return {
            boot.id: ask
            for job in self._record.jobs.values()
            if job.slot == PRIMARY and job.wanted
            for boot in [b for b in boots.get(job.name, []) if b.host == HEAD_HOST][-3:]
            if keys.IP in boot.written_at and not (head and _is_answered(boot, head))
            if (ask := self._boot_file(boot, keys.IP, IpConfig))
        }

    def reports(self, boots: dict[str, list[Boot]], woken_job: str | None) -> dict[str, JobReport]:
        record, now = self._record, self._cloud.now()
        due = [
            job
            for job in record.jobs.values()
            if job.name == woken_job or jobs.check_due(record, job, boots.get(job.name, []), now)
        ]
        due.sort(key=lambda job: (job.name != woken_job, job.checked_at or record.created_at))
        reports = {}
        for job in due[:_MOST_DESCRIBES]:
            if (report := self._cloud.sagemaker.describe(job.name, now)) is None:
                logger.warning("describe failed", run=record.name, job=job.name)
                break
            reports[job.name] = report
        return reports

    @property
    def zones(self) -> Zones:
        return self._cloud.network.zones() if self._record.spec.secondary else Zones()

    def read_files(self, boots: dict[str, list[Boot]], asks: dict[str, IpConfig]) -> None:
        head, epoch = self._record.head, self._record.epoch
        for job in self._record.jobs.values():
            newest = newest_by_host(boots.get(job.name, []))
            for boot in boots.get(job.name, []):
                boot.ip = asks.get(boot.id)
                leads = head is not None and boot.id == head.boot
                if not (leads or (job.wanted and boot is newest[boot.host])):
                    continue
                boot.termination = self._boot_file(boot, keys.TERMINATION, Termination)
                is_metered = zones.may_be_apart(self._record, job, self.zones)
                if head and (not head.lost if leads else is_metered):
                    boot.heartbeat = self._boot_file(boot, keys.HEARTBEAT, Heartbeat)
                if head and (not head.ready if leads else job.ready_epoch != epoch):
                    boot.ready = self._boot_file(boot, keys.READY, Ready)

    def uploads(self) -> tuple[list[Upload], bool]:
        """Oldest first, and whether there are more new ones than one round can read."""
        entries, folders = self._list(self._keys.checkpoints), defaultdict(list)
        for entry in entries:
            folders[entry.key.removeprefix(self._keys.checkpoints).partition("/")[0]].append(entry)
        uploads: list[Upload] = []
        read = 0
        for name in sorted(name for name in folders if re.fullmatch(CHECKPOINT_ID, name)):
            files, manifest = folders[name], None
            if checkpoints.acceptable(self._record, name):
                if read == _MOST_NEW_CHECKPOINTS:
                    return uploads, True
                folder = self._keys.checkpoint(name)
                manifest = self._whole(folder, keys.CHECKPOINT_MANIFEST, CheckpointManifest, files)
                manifest = manifest if manifest and manifest.is_of(self._record.id) else None
                read += manifest is not None
            at = max(entry.modified_at for entry in files)
            uploads.append(Upload(name, [entry.key for entry in files], at, manifest))
        return uploads, len(entries) == _MOST_KEYS and read > 0

    def model(self, boots: dict[str, list[Boot]]) -> ModelManifest | None:
        """The export job's, or that of a command's head that has finished."""
        record = self._record
        for job in record.jobs.values():
            endings = (boot.termination for boot in boots.get(job.name, []) if boot.termination)
            leads = record.spec.command and job.slot == PRIMARY
            finished = leads and any(e.outcome == "finished" for e in endings)
            if job.wanted and job.phase != "planned" and (job.slot == EXPORT or finished):
                prefix = self._keys.model(job.name)
                return self._whole(prefix, keys.MODEL_MANIFEST, ModelManifest, self._list(prefix))
        return None

    def _whole(
        self, prefix: str, name: str, kind: type[AnyManifest], entries: list[Entry]
    ) -> AnyManifest | None:
        sizes = {entry.key.removeprefix(prefix): entry.size_bytes for entry in entries}
        if name not in sizes or not (manifest := self._file(prefix + name, kind)):
            return None
        whole = all(sizes.get(path) == file.size_bytes for path, file in manifest.files.items())
        return manifest if whole else None

    def _list(self, prefix: str) -> list[Entry]:
        return list(itertools.islice(self._cloud.bucket.entries(prefix), _MOST_KEYS))

    def _boot_file(self, boot: Boot, name: str, kind: type[NodeFile]) -> NodeFile | None:
        key = self._keys.boot(boot.job, boot.host, boot.id) + name
        return self._file(key, kind) if name in boot.written_at else None

    def _file(self, key: str, kind: type[NodeFile]) -> NodeFile | None:
        stored = self._cloud.bucket.get(key, node_files.MAX_BYTES)
        try:
            return kind.model_validate_json(stored.body) if stored else None
        except ValidationError:
            logger.warning("ignored an unreadable file", key=key)
            return None
