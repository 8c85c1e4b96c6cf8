"""Runs this machine's Ray processes, and exits when one that matters has died."""

import os
import sys
import time
from pathlib import Path

import psutil

from spotrl_trainer import ray_private
from spotrl_trainer.node import node_log
from spotrl_trainer.node.host import SAMPLES, Host

NODE_LABEL = "spotrl/node"
ROLE_LABEL = "spotrl/role"


def main(folder: Path, place: str, role: str, cluster: str) -> None:
    host, head = Host.find(), place == "head"
    pass_log_on = node_log.offer(folder / "node.log")
    node = ray_private.start_node(
        head,
        **({"gcs_server_port": int(cluster.split(":")[1])} if head else {"gcs_address": cluster}),
        node_ip_address=host.address,
        temp_dir=os.environ["RAY_TMPDIR"],
        labels={NODE_LABEL: host.node, ROLE_LABEL: role},
        num_cpus=host.cpus,
        num_gpus=0 if role == SAMPLES else None,
        object_store_memory=_object_store_bytes(host),
        no_monitor=True,
        include_dashboard=False,
        include_log_monitor=True,
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=0,
    )
    (folder / "partial").write_text(cluster)
    (folder / "partial").rename(folder / "cluster")
    while not any(name in ("raylet", "gcs_server") for name, _ in node.dead_processes()):
        time.sleep(0.5)
        pass_log_on()
    sys.exit(1)


def _object_store_bytes(host: Host) -> int:
    """A fifth of this host's memory, within `/dev/shm`, whose size SageMaker does not document."""
    if chosen_gb := os.environ.get("SPOTRL_OBJECT_STORE_GB"):
        return int(float(chosen_gb) * 1024**3)
    share = psutil.virtual_memory().total * min(host.cpus / (os.cpu_count() or 1), 1) / 5
    room = psutil.disk_usage("/dev/shm").free * 0.9 if Path("/dev/shm").exists() else 2 * 1024**3
    return int(max(min(share, room), 256 * 1024**2))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
