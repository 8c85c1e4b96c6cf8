"""The local cloud. It serves until its standard input closes and no run is detached."""

import json
import logging
import os
import secrets
import select
import socket
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

import boto3
from werkzeug.serving import make_server

import spotrl_functions
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Record
from spotrl_contract.storage import record_store
from spotrl_contract.version import VERSION
from spotrl_local import REGION, api, ecr, events, s3
from spotrl_local.bus import Bus
from spotrl_local.disk import Disk, write_durably
from spotrl_local.home import Address, Home
from spotrl_local.hosts import Hosts
from spotrl_local.sagemaker import ApiError, SageMaker
from spotrl_local.template import Template
from spotrl_trainer.importing import uncollected
from spotrl_trainer.node.fork_server import ForkServer

_SWEEP_S = 5  # Sooner than on AWS, since nothing here takes minutes to start.
_TICK_S = 0.05
_ORPHANED = b"reason: its local cloud ended, with no command following it; `spotrl resume` goes on"


class LocalCloud:
    def __init__(self, home: Home, forks: ForkServer) -> None:
        self._home, self._lock = home, threading.RLock()
        self._template = Template(
            AllowedInstanceTypes="*",
            MaxConcurrentRuns=100,
            SecretsPrefix="*",
            IsolateRuns="false",
            SubnetIds="local",  # In one zone, and with a way out.
            SecurityGroupIds="local",
        )
        self._bus = Bus(self._template.functions)
        self._hosts = Hosts(forks, home.logs, self._secrets_of)
        self._lent: dict[str, dict[str, str]] = {}  # By upload.
        self._sagemaker = SageMaker(self._hosts, lambda: datetime.now(UTC), self._job_changed)
        self._interruptions: list[dict[str, Any]] = []
        self._jobs = home.root / "jobs"
        self._open = False
        self._changed = threading.Event()  # A job has, and may be ready for its next stage.
        self._detached: dict[str, IO[bytes] | None] = {}  # Each holds a lock, for commands to see.

    def serve(self) -> None:
        address = self._listen()
        os.environ.update(self._template.environment | address.variables)
        with uncollected():  # boto3 loads its descriptions of the services.
            self._recover()
        write_durably(self._home.address_file, address.to_bytes(), self._home.root / "partial")
        self._bus.delivering = self._open = True
        threading.Thread(target=self._sweep_forever, daemon=True).start()
        while self._detached or not select.select([sys.stdin], [], [], 0)[0]:
            self._changed.wait(_TICK_S)
            self._changed.clear()
            with self._lock:
                self._sagemaker.tick()
            self._interrupt_when_due()

    def close(self) -> None:
        self._open = False
        self._lock.acquire()
        self._hosts.kill_all()

    def _listen(self) -> Address:
        """At the same address as last time if it can, so that printed variables stay good."""
        last = self._home.address()
        key = last.key if last else secrets.token_hex(16)
        try:
            listener = socket.create_server(("127.0.0.1", last.port if last else 0), backlog=128)
        except OSError:
            listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        bucket = s3.S3(Disk(self._home.bucket), self._bus.emit)
        app = api.Api(key, bucket.serve, self._call)
        server = make_server("127.0.0.1", 0, app, threaded=True, fd=listener.fileno())
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return Address(port=listener.getsockname()[1], key=key, version=VERSION)

    def _recover(self) -> None:
        """A run that another command follows goes on. Any other is never restarted unasked."""
        bucket = spotrl_functions.cloud().bucket
        for run in list(bucket.folders(keys.ACTIVE)):
            record = self._record(run)
            if record:
                for job in record.jobs:
                    self._adopt(job)
            if record and not record.ended and not self._home.is_locked(record.upload_key):
                bucket.put(keys.RunKeys(run).request("stop"), _ORPHANED)
                for job in record.jobs.keys() & self._sagemaker.live.keys():
                    self._sagemaker.call("StopTrainingJob", {"TrainingJobName": job})
                    self._sagemaker.interrupt(job)
        self._bus.run_schedules()
        for known in list(self._sagemaker.jobs.values()):  # The sweep is slow to ask how they are.
            self._bus.deliver(events.job_changed(known, datetime.now(UTC)))

    def _adopt(self, job: str) -> None:
        """Only when it is asked for: a home holds thousands, and nearly all have ended."""
        path = self._jobs / f"{Path(job).name}.json"
        if job not in self._sagemaker.jobs and path.exists():
            self._sagemaker.adopt(json.loads(path.read_bytes(), object_hook=_with_times))

    def _sweep_forever(self) -> None:
        while True:
            time.sleep(_SWEEP_S)
            if self._bus.delivering:
                self._bus.run_schedules()
            for run in list(self._detached):
                if (record := self._record(run)) is None or record.ended:
                    self._detached.pop(run)

    def _job_changed(self, event: events.Event) -> None:
        name = event["detail"]["TrainingJobName"]
        body = api.to_json(self._sagemaker.jobs[name])
        write_durably(self._jobs / f"{name}.json", body, self._jobs.with_suffix(".partial"))
        self._bus.emit(event)
        self._changed.set()

    def _call(self, operation: str, request: dict[str, Any]) -> Any:
        match operation:
            case "CreateTrainingJob" | "DescribeTrainingJob" | "StopTrainingJob":
                with self._lock:
                    self._adopt(request["TrainingJobName"])
                    return json.loads(api.to_json(self._sagemaker.call(operation, request)))
            case _ if operation in ecr.OPERATIONS:
                return ecr.call(operation, request)
            case "DescribeSecret":
                return {}
            case "GetSecretValue":
                raise ApiError("ResourceNotFoundException", "export it in the shell, and resume")
            case "Lend":
                self._lent |= request
                return {}
            case "Ping" if self._open:
                return {}
            case "Interrupt":
                self._interruptions += [] if request in self._interruptions else [request]
                return {}
            case "Linger":
                for run in request["runs"]:
                    self._detached[run] = self._home.lock("lingering", shared=True)
                return {}
            case "SetDelivery":
                self._bus.delivering = request["on"]
                return {}
        raise ApiError("UnknownOperationException", f"The local cloud does not offer {operation}.")

    def _record(self, run: str) -> Record | None:
        with suppress(record_store.DamagedError):
            found = record_store.load(spotrl_functions.cloud().bucket, run)
            return found[0] if found else None
        return None

    def _secrets_of(self, run: str) -> dict[str, str]:
        if (record := self._record(run)) is None:
            return {}
        shell = {**os.environ, **self._lent.get(record.upload_key, {})}
        return {name: shell[name] for name in record.spec.secrets if name in shell}

    def _interrupt_when_due(self) -> None:
        for asked in list(self._interruptions):
            record = self._record(asked["run"])
            if record is None or record.training_ending:
                self._interruptions.remove(asked)
                continue
            trials = record.search.going if record.search else []
            runs = [record, *(self._record(trial.run(record.name)) for trial in trials)]
            if any(run and self._interrupt(run, asked["role"], asked["after"]) for run in runs):
                self._interruptions.remove(asked)

    def _interrupt(self, record: Record, role: str, after: int) -> bool:
        if record.state != "training" or record.checkpoints_committed < after:
            return False
        with self._lock:
            for job in record.jobs.values():
                running = job.name in self._sagemaker.live and self._sagemaker.billing(job.name)
                if running and job.wanted and job.slot.startswith(role):
                    self._sagemaker.interrupt(job.name)
                    return True
        return False


def _with_times(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        name: datetime.fromtimestamp(value, UTC) if name.endswith("Time") else value
        for name, value in fields.items()
    }


def main(home: Home) -> None:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with uncollected():  # The default session keeps S3's description, for handlers and machines.
        boto3.client("s3", REGION, aws_access_key_id="none", aws_secret_access_key="none")
    forks = ForkServer()  # Before the lock, which forks would keep.
    if (held := home.lock("cloud")) is None:
        return  # Another command was quicker.
    with held:
        cloud = LocalCloud(home, forks)
        try:
            cloud.serve()
        finally:
            cloud.close()
        os._exit(0)  # Handlers may be cut off anywhere; waiting only delays the next host.
