"""spotrl and its peers behind one interface, so that each meets the same faults."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

import spotrl
from spotrl_contract.storage.metrics import Line
from spotrl_trainer.node import env_vars

_NODE = """
import json, sys, time
from spotrl_trainer import ray_private
ray_private.start_node(**json.loads(sys.argv[1]))
print(flush=True)
time.sleep(10**6)
"""


def wait_for(condition: Callable[[], object], within_s: float = 600) -> None:
    deadline = time.monotonic() + within_s
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"nothing happened for {within_s} s")
        time.sleep(1)


def _marked(**variables: str) -> list[psutil.Process]:
    """Oldest first. Process ids wrap around, so their order says nothing."""
    found = sorted(
        psutil.process_iter(["environ", "create_time"]), key=lambda p: p.info["create_time"]
    )
    return [
        process for process in found if variables.items() <= (process.info["environ"] or {}).items()
    ]


def signal_all(processes: list[psutil.Process], action: Callable[[psutil.Process], None]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            action(process)


class Ours:
    def __init__(self, run: spotrl.Run, home: Path) -> None:
        self.run, self._home = run, home

    def lines(self) -> list[Line]:
        return self.run.metrics()

    def processes(self, role: str) -> list[psutil.Process]:
        job = next(j for j in self.run.status().jobs.values() if j.slot.startswith(role))
        # The supervisor is a fork, in which the system does not see the job's variables.
        supervisor = _marked(TRAINING_JOB_NAME=job.name)[0].parent()
        assert supervisor
        return [supervisor, *supervisor.children(recursive=True)]

    def replace(self, role: str) -> None:
        self.run.interrupt(role)

    def started_at(self) -> float:
        """When the head's container last started."""
        head = self.run.status().head
        assert head
        job = json.loads((self._home / f"jobs/{head.job}.json").read_bytes())
        return float(job["SecondaryStatusTransitions"][-1]["StartTime"])


@contextmanager
def ours(config: dict[str, Any], secondary: bool = False, **keys: Any) -> Iterator[Ours]:
    spec: dict[str, Any] = {"algorithm": "PPO", "env": "CartPole-v1", "stop": {"time": "1h"}}
    spec["defaults"] = "rllib"
    # The peers export nothing, and these few cores have none to spare for it.
    spec |= {"secondary": [{}] * secondary, "export": {"trial": False}, "record": {"videos": False}}
    with tempfile.TemporaryDirectory() as home, spotrl.connect(home=home) as client:
        run = client.submit(spec | {"config": config} | keys)
        assert isinstance(run, spotrl.Run)
        yield Ours(run, Path(home))
        assert run.status().state != "failed", run.status().reason


class Peer:
    """With a secondary it has two Ray nodes. Whatever is killed is started again at once."""

    def __init__(self, folder: Path, settings: dict[str, Any], secondary: bool) -> None:
        self.folder, self._settings, self._secondary = folder, settings, secondary
        fast = env_vars.defaults().items()
        tuned = {
            k: v
            for k, v in fast
            if settings.get("tuned") or not k.startswith(("RAY_health", "RAY_gcs"))
        }
        self._environment = os.environ | tuned | env_vars.isolation(folder, "127.0.0.1")
        self._environment |= {"RAY_AUTH_TOKEN": secrets.token_hex(16), "PEER": str(folder)}
        self._children: list[subprocess.Popen[bytes]] = []
        self._start_all()

    def lines(self) -> list[Line]:
        path = self.folder / "iterations"
        return list(map(json.loads, path.read_text().split("\n")[:-1])) if path.exists() else []

    def processes(self, role: str) -> list[psutil.Process]:
        return _marked(PEER=str(self.folder), PEER_ROLE=role)

    def started_at(self) -> float:
        return self._started_at

    def replace(self, role: str) -> None:
        if role == "primary":  # Its secondary cannot join another head.
            self.close()
            self._start_all()
        else:
            signal_all(self.processes(role), psutil.Process.kill)
            self._start_node(role)

    def close(self) -> None:
        while left := _marked(PEER=str(self.folder)):
            signal_all(left, psutil.Process.kill)
        for child in self._children:
            child.wait()

    def _start_all(self) -> None:
        self._started_at = time.time()
        if self._secondary:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                self._port = probe.getsockname()[1]
            self._settings["address"] = f"127.0.0.1:{self._port}"
            ready = self._start_node("primary").stdout
            assert ready
            ready.readline()
            self._start_node("secondary")
        self.driver = self._start(
            "primary", "-m", "benchmarks.peer", str(self.folder), json.dumps(self._settings)
        )

    def _start_node(self, role: str) -> subprocess.Popen[bytes]:
        head = role == "primary"
        place = (
            {"gcs_server_port": self._port} if head else {"gcs_address": self._settings["address"]}
        )
        # Under Tune the learner takes a core of its own. Either way, each node gets one runner.
        node = {"head": head, **place, "num_cpus": 1 + (head and self._settings.get("tune", False))}
        node |= {"node_ip_address": "127.0.0.1", "temp_dir": str(self.folder), "no_monitor": True}
        node |= dict.fromkeys(
            ["min_worker_port", "max_worker_port", "dashboard_agent_listen_port"], 0
        )
        return self._start(
            role, "-c", _NODE, json.dumps(node | {"object_store_memory": 2**30}), pipe=True
        )

    def _start(self, role: str, *arguments: str, pipe: bool = False) -> subprocess.Popen[bytes]:
        with (self.folder / "log").open("ab") as log:
            child = subprocess.Popen(
                [sys.executable, *arguments],
                env=self._environment | {"PEER_ROLE": role},
                stdout=subprocess.PIPE if pipe else log,
                stderr=log,
            )
        self._children.append(child)
        return child


@contextmanager
def peer(config: dict[str, Any], secondary: bool = False, **settings: Any) -> Iterator[Peer]:
    config = {"num_env_runners": 1 + secondary} | config
    with tempfile.TemporaryDirectory(prefix="p", dir="/tmp", ignore_cleanup_errors=True) as folder:
        started = Peer(Path(folder), settings | {"config": config}, secondary)
        try:
            yield started
        except Exception:
            print((started.folder / "log").read_text()[-3000:], file=sys.stderr)
            raise
        finally:
            started.close()
