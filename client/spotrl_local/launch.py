"""Starts the local cloud's process, which is told its home once it has done its imports."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

_started_ahead: list[subprocess.Popen[bytes]] = []


def ahead() -> None:
    """Lets those imports run beside a command's own. If it is not needed, it ends with this one."""
    _started_ahead.append(_process())


def cloud(home: Path) -> subprocess.Popen[bytes]:
    """What it says before it has a log is on its `stdout`."""
    process = _started_ahead.pop() if _started_ahead else _process()
    assert process.stdin
    with suppress(BrokenPipeError):
        process.stdin.write(f"{json.dumps(str(home))}\n".encode())
    return process


def _process() -> subprocess.Popen[bytes]:
    """It never sees the user's AWS credentials or settings."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("AWS_", "RAY_"))}
    environment |= dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], os.devnull)
    environment |= dict.fromkeys(["no_proxy", "NO_PROXY"], "127.0.0.1,localhost")
    return subprocess.Popen(
        [sys.executable, "-Pum", "spotrl_local"],
        bufsize=0,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # Ctrl-C is the command's to handle.
    )
