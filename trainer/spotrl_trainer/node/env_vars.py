"""The variables of a node's processes. None of spotrl's may change what an environment does."""

import ipaddress
import json
import os
from pathlib import Path
from typing import Any

USERS_HOME = "SPOTRL_USERS_HOME"
NEEDS_RAY = "SPOTRL_NEEDS_RAY"  # The head's task begins before it is given the spec.


def defaults(for_command: bool = False, crowded: bool = False) -> dict[str, str]:
    """A spec's `environment` may change these. Only spotrl's engines are tuned for speed."""
    tuning = {
        # There is a runner for each core, so threads inside a process would only compete.
        "OMP_NUM_THREADS": "1",
        # A learner's idle threads would spin for milliseconds, on the core that a runner needs.
        "GOMP_SPINCOUNT": "30000",
        # Else each layer's outputs are given back to the system, and fetched again page by page.
        "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
        "MALLOC_TRIM_THRESHOLD_": str(256 * 2**20),
        "RLLIB_TEST_NO_TF_IMPORT": "1",  # Saves 3 s in every process.
        "TF_CPP_MIN_LOG_LEVEL": "2",
    }
    chosen = {} if for_command else tuning
    if crowded:  # Learners that spin on each other's cores all but stop.
        chosen.pop("GOMP_SPINCOUNT", None)  # It would overrule the policy.
        chosen["OMP_WAIT_POLICY"] = "passive"
    return chosen | {
        # Images that were built on different days can differ in Python's patch version.
        "RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL": "minor",
        # Ray's own settings take a minute to notice a lost machine.
        "RAY_health_check_initial_delay_ms": "1000",
        "RAY_health_check_period_ms": "1000",
        "RAY_health_check_timeout_ms": "3000",
        "RAY_health_check_failure_threshold": "4",
        "RAY_gcs_rpc_server_reconnect_timeout_s": "15",
        "RAY_worker_niceness": "0",  # The learner waits for its runners, so they are not lesser.
        # A keeper that Ray had killed could not end its simulator.
        "RAY_kill_child_processes_on_worker_exit": "false",
        "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    }


def isolation(home: Path, address: str) -> dict[str, str]:
    """Keeps Ray from asking cloud metadata addresses, posting usage, or routing to public DNS."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        "RAY_TMPDIR": str(home),
        "RAY_AUTH_MODE": "token",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "off:",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"
        if ipaddress.ip_address(address).is_loopback
        else "1",
        "ORT_DISABLE_TELEMETRY": "1",
    }


def restore_home() -> None:
    """Before the user's code runs. Ray has by then read all that it keeps in the node's own."""
    if home := os.environ.get(USERS_HOME):
        os.environ["HOME"] = home


def of_sagemaker(root: Path, resources: dict[str, Any], job: str, cpus: int) -> dict[str, str]:
    """What SageMaker's training toolkit would set, and so what users' code looks for."""
    channels = {path.name: path for path in sorted(root.glob("input/data/*/"))}
    values = {
        "CURRENT_HOST": resources["current_host"],
        "HOSTS": resources["hosts"],
        "NETWORK_INTERFACE_NAME": resources["network_interface_name"],
        "RESOURCE_CONFIG": resources,
        "NUM_CPUS": cpus,
        "NUM_GPUS": len(list(Path("/dev").glob("nvidia[0-9]*"))),
        "HPS": {},
        "CHANNELS": list(channels),
        "MODEL_DIR": str(root / "model"),
        "INPUT_DIR": str(root / "input"),
        "INPUT_CONFIG_DIR": str(root / "input/config"),
        "OUTPUT_DIR": str(root / "output"),
        "OUTPUT_DATA_DIR": str(root / "output/data"),
        "OUTPUT_INTERMEDIATE_DIR": str(root / "output/intermediate"),
    }
    values["TRAINING_ENV"] = {"job_name": job, **{k.lower(): v for k, v in values.items()}}
    values |= {f"CHANNEL_{name.upper()}": str(path) for name, path in channels.items()}
    return {f"SM_{k}": v if isinstance(v, str) else json.dumps(v) for k, v in values.items()}
