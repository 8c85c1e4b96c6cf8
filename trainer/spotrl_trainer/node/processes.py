"""The real work of a boot: Ray, and the training or export task, each in a process of its own."""

import os
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from spotrl_contract.protocol.node_files import Heartbeat, Ready, Termination
from spotrl_contract.protocol.record import Head, Record
from spotrl_contract.storage.bucket import Bucket
from spotrl_trainer.node import env_vars, ml_root, secrets, source, tasks
from spotrl_trainer.node.host import ANY, LEARNS, SAMPLES, Host
from spotrl_trainer.node.mailbox import Mailbox
from spotrl_trainer.node.supervisor import Report

_MARK = "SPOTRL_BOOT_FOLDER"


class Processes:
    _record: Record

    def __init__(self, host: Host, bucket: Bucket, scratch: Path) -> None:
        self._host = host
        self._bucket = bucket
        self._scratch = scratch
        self._code = host.root / "code"
        self._environment: dict[str, str] = {}
        self._mailbox = Mailbox(scratch)
        self._ray: subprocess.Popen[bytes] | None = None
        self._task: subprocess.Popen[bytes] | None = None
        self._epoch = 0
        with socket.create_server((host.address, 0)) as probe:
            self.port: int = probe.getsockname()[1]

    def prepare(self, record: Record) -> None:
        self._record = record
        secrets.install(record.spec.secrets)
        source.install(self._bucket, record.spec.source, self._code)
        ray = record.spec.group_of(self._host.slot).ray
        host = replace(self._host, cpus=ray.num_cpus or self._host.cpus)
        asked = ml_root.relocated(record.spec.environment)
        search_path = [str(self._code), asked.get("PYTHONPATH"), os.environ.get("PYTHONPATH")]
        self._environment = {
            **env_vars.defaults(for_command=bool(record.spec.command), crowded=self._crowded()),
            **os.environ,
            **host.variables(),
            **asked,
            "SPOTRL_CPUS": str(host.cpus),
            "SPOTRL_OBJECT_STORE_GB": str(ray.object_store_gb or ""),
            **env_vars.isolation(self._scratch, self._host.address),
            "PYTHONPATH": os.pathsep.join(filter(None, search_path)),
            env_vars.USERS_HOME: os.environ.get("HOME", ""),
            env_vars.NEEDS_RAY: "1" if record.spec.needs_ray else "",
            _MARK: str(self._scratch),
        }

    def _crowded(self) -> bool:
        """Local machines share their cores, and a command cannot be tuned for that."""
        record, spec = self._record, self._record.spec
        others = record.group or record.trial or spec.secondary or spec.primary.count > 1
        return self._host.instance_type == "local" and bool(others or spec.command)

    def warm_up(self, token: str) -> None:
        """Ray starts and the task imports its libraries while the epoch is being granted."""
        self._begin(token)
        if self._record.spec.needs_ray:
            self._start_ray()
        self._task = self._start("command.head" if self._record.spec.command else "head")

    def _start_ray(self) -> None:
        role = LEARNS if self._record.spec.head_only_learns else ANY
        self._ray = self._start("node.ray_node", "head", role, f"{self._host.address}:{self.port}")

    def lead(self, record: Record) -> None:
        self._mailbox.post(record)

    def follow(self, head: Head, epoch: int, token: str) -> None:
        self._begin(token)
        self._epoch, spec = epoch, self._record.spec
        if spec.command_of(self._host.slot):
            self._mailbox.post(self._record.model_copy(update={"head": head, "epoch": epoch}))
            self._task = self._start("command.follower")
        else:
            role = ANY if spec.command else SAMPLES
            self._ray = self._start("node.ray_node", "join", role, f"{head.address}:{head.port}")

    def export(self, record: Record) -> None:
        self._mailbox.post(record)
        self._task = self._start("command.export" if record.spec.command else "export")

    def report(self) -> Report:
        if self._mailbox.asked_for_ray and not self._ray:
            self._start_ray()
        exited = [p for p in (self._task, self._ray) if p and p.poll() is not None]
        ending = self._mailbox.read(Termination) or (self._crash(exited[0]) if exited else None)
        ready = self._mailbox.read(Ready)
        if self._ray and not self._task and (self._mailbox.folder / "cluster").exists():
            ready = Ready(epoch=self._epoch)
        heartbeat = self._mailbox.read(Heartbeat) or Heartbeat()
        return Report(ready, heartbeat, ending, has_task=self._task is not None)

    def wind_down(self) -> None:
        if self._task:
            self._mailbox.ask_to_wind_down()
        if self._task and not (self._record.spec.command or self._mailbox.read(Ready)):
            self._task.kill()  # It has nothing to save, and may be stuck in the environment.

    def halt(self) -> None:
        """Ray's helpers outlive their parents, so ours are found by a mark in their environment."""
        for process in psutil.Process().children(recursive=True) + self._orphans():
            with suppress(psutil.Error):
                process.kill()
        for child in filter(None, (self._task, self._ray)):
            child.wait()
        self._ray = self._task = None
        self._mailbox = Mailbox(self._scratch)  # What they said last no longer holds.

    def _orphans(self) -> list[psutil.Process]:
        everyone = psutil.process_iter(["environ"])
        return [p for p in everyone if (p.info["environ"] or {}).get(_MARK) == str(self._scratch)]

    def _begin(self, token: str) -> None:
        self._mailbox = Mailbox(Path(tempfile.mkdtemp(dir=self._scratch)))
        self._environment["RAY_AUTH_TOKEN"] = token

    def _start(self, module: str, *arguments: str) -> subprocess.Popen[bytes]:
        command = tasks.command(module, self._mailbox)
        return subprocess.Popen(
            [*command, *arguments], env=self._environment, cwd=self._code, stdin=subprocess.DEVNULL
        )

    def _crash(self, process: subprocess.Popen[bytes]) -> Termination:
        what, code = "the task" if process is self._task else "Ray", process.returncode
        if code == -signal.SIGKILL:
            reason = f"{what} was killed, most likely out of memory; choose a larger instance type"
        elif psutil.disk_usage(str(self._scratch)).free < 10 * 1024**2:
            reason = "the disk is full; raise volume_gb"
        else:
            how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            reason = f"{what} ended unexpectedly ({how})"
        crash = self._mailbox.folder / "crash"
        stack = crash.read_text() if crash.exists() else ""
        return Termination(outcome="system_error", reason=reason, traceback=stack or None)
