"""Each host of a job is a tree of processes with an `/opt/ml` of its own."""

import hashlib
import itertools
import json
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

import spotrl_functions
from spotrl_contract.storage import folders
from spotrl_local.machine import Boot, Machine
from spotrl_local.sagemaker import Job
from spotrl_trainer.__main__ import main
from spotrl_trainer.node.fork_server import ForkServer


class Hosts:
    def __init__(
        self, forks: ForkServer, logs: Path, secrets_of: Callable[[str], dict[str, str]]
    ) -> None:
        self._forks, self._logs, self._secrets_of = forks, logs, secrets_of
        self._hosts: dict[str, list[Machine]] = {}

    def start(self, job: Job) -> None:
        names = [f"algo-{n + 1}" for n in range(job["ResourceConfig"]["InstanceCount"])]
        self._hosts[job["TrainingJobName"]] = [self._boot(job, name, names) for name in names]

    def terminate(self, name: str) -> None:
        for host in self._hosts.get(name, []):
            host.terminate()

    def kill(self, name: str) -> None:
        for host in self._hosts.pop(name, []):
            host.kill()

    def kill_all(self) -> None:
        for name in list(self._hosts):
            self.kill(name)

    def exit_codes(self, name: str) -> list[int | None]:
        return [host.exit_code() for host in self._hosts[name]]

    def failure(self, name: str) -> str:
        reasons = (host.failure for host in self._hosts[name] if host.failure is not None)
        return next(reasons, "the container exited with an error")

    def trainer(self, environment: dict[str, str]) -> Callable[[], object]:
        return partial(main, ["train"])

    def _boot(self, job: Job, name: str, names: list[str]) -> Machine:
        given = job["Environment"]
        disk = _new_disk(f"{self._logs} {given['SPOTRL_RUN']} {given['SPOTRL_SLOT']} {name}")
        for folder in ("input/config", "output/data", "model"):
            (disk / "ml" / folder).mkdir(parents=True)
        resources = {
            "current_host": name,
            "hosts": sorted(names),
            "current_instance_type": "local",
            "network_interface_name": _loopback_interface(),
        }
        (disk / "ml/input/config/resourceconfig.json").write_text(json.dumps(resources))
        (disk / "ml/input/config/hyperparameters.json").write_text("{}")
        bucket = spotrl_functions.cloud().bucket
        for channel in job.get("InputDataConfig", []):
            address = channel["DataSource"]["S3DataSource"]["S3Uri"]
            place = disk / "ml/input/data" / channel["ChannelName"]
            folders.fetch_all(bucket, bucket.key_of(address), place)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("SPOTRL_")}
        environment = inherited | job["Environment"]
        secrets = self._secrets_of(environment["SPOTRL_RUN"])
        environment |= {f"SPOTRL_SECRET_{name}": value for name, value in secrets.items()}
        environment |= {
            "TRAINING_JOB_NAME": job["TrainingJobName"],
            "TMPDIR": str(disk),
            "SPOTRL_ML_ROOT": str(disk / "ml"),
            "SPOTRL_CPUS": str(min(max((os.cpu_count() or 1) // 4, 1), 4)),
        }
        log = self._logs / environment["SPOTRL_RUN"] / f"{job['TrainingJobName']}.{name}.log"
        log.parent.mkdir(parents=True, exist_ok=True)
        return Machine(self._forks, Boot(self.trainer(environment), environment, disk, log))


def _new_disk(of: str) -> Path:
    """The same at each start, as /opt/ml is, since scripts store paths in their saves."""
    for number in itertools.count():  # A handover has two machines at once.
        digest = hashlib.sha256(f"{of} {number}".encode()).hexdigest()
        # Not under the usual temporary folder, which on macOS is too long for Ray's sockets.
        with suppress(FileExistsError):
            (disk := Path(f"/tmp/rl{digest[:8]}")).mkdir(mode=0o700)
            break
    return disk


def _loopback_interface() -> str:
    return next(
        name
        for name, addresses in psutil.net_if_addrs().items()
        if any(a.family == socket.AF_INET and a.address == "127.0.0.1" for a in addresses)
    )
