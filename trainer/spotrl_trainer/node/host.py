"""The machine as SageMaker presents it: `/opt/ml` and a few variables."""

import ipaddress
import json
import os
import socket
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import boto3
import psutil
from botocore.config import Config

from spotrl_contract.storage.bucket import Bucket
from spotrl_trainer.node import env_vars, ml_root

# What a node is for. An engine's other nodes offer no GPUs, so that no learner lands on one.
LEARNS, SAMPLES, ANY = "learns", "samples", "any"


@dataclass(frozen=True)
class Host:
    root: Path
    run: str
    job: str
    slot: str
    name: str
    address: str
    cpus: int
    instance_type: str = ""
    network_bytes: Callable[[], int] = int  # Sent and received, so far.

    @classmethod
    def find(cls) -> Self:
        root = ml_root.find()
        resources = json.loads((root / "input/config/resourceconfig.json").read_text())
        return cls(
            root=root,
            run=os.environ["SPOTRL_RUN"],
            job=os.environ["TRAINING_JOB_NAME"],
            slot=os.environ["SPOTRL_SLOT"],
            name=resources["current_host"],
            address=_address(resources["network_interface_name"]),
            cpus=cpus(),
            instance_type=resources.get("current_instance_type", ""),
            network_bytes=partial(_network_bytes, resources["network_interface_name"]),
        )

    @property
    def node(self) -> str:
        return f"{self.slot}.{self.name}".removesuffix(".algo-1")

    def variables(self) -> dict[str, str]:
        resources = json.loads((self.root / "input/config/resourceconfig.json").read_text())
        return env_vars.of_sagemaker(self.root, resources, self.job, self.cpus)


def _address(interface: str) -> str:
    """Containers also have a link-local address, which no other machine can reach."""
    for nic in psutil.net_if_addrs().get(interface, []):
        if nic.family == socket.AF_INET and not ipaddress.ip_address(nic.address).is_link_local:
            return nic.address
    raise OSError(f"the network interface {interface} has no IPv4 address")


def _network_bytes(interface: str) -> int:
    counted = psutil.net_io_counters(pernic=True).get(interface)
    return counted.bytes_sent + counted.bytes_recv if counted else 0


def cpus() -> int:
    return int(os.environ.get("SPOTRL_CPUS") or os.cpu_count() or 1)


def connect() -> Bucket:
    config = Config(connect_timeout=5, read_timeout=20, retries={"mode": "standard"})
    client = boto3.client("s3", region_name=os.environ["SPOTRL_REGION"], config=config)
    return Bucket(client, os.environ["SPOTRL_BUCKET"])
