"""The container's entry point. SageMaker runs it with the one argument `train`."""

import logging
import signal
import sys
import tempfile
import threading
import traceback
from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn

from spotrl_contract.protocol.node_files import Termination
from spotrl_trainer.node import host, redaction, tasks
from spotrl_trainer.node.failures import ending_for
from spotrl_trainer.node.outputs import Outputs
from spotrl_trainer.node.processes import Processes
from spotrl_trainer.node.supervisor import Node

_TICK_S = 0.05


def main(arguments: list[str]) -> NoReturn:
    if arguments != ["train"]:
        sys.exit("usage: spotrl-trainer train")
    try:
        code = _supervise()
    except Exception:
        code = 1
        traceback.print_exc()
    redaction.drain_output()
    sys.exit(code)


def _supervise() -> int:
    tasks.set_up_logging()
    signalled = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: signalled.set())
    machine, bucket = host.Host.find(), host.connect()
    outputs = Outputs(machine, bucket)
    # Ray's socket paths must stay under 104 bytes, so the folder's name is short.
    with tempfile.TemporaryDirectory(prefix="n", ignore_cleanup_errors=True) as scratch:
        work = Processes(machine, bucket, Path(scratch))
        node = Node(machine, bucket, work, lambda: datetime.now(UTC))
        try:
            while (ending := node.tick(signalled.is_set())) is None:
                threading.Event().wait(_TICK_S)
        except Exception as error:
            ending = node.leave(ending_for(error, otherwise="system_error"))
            traceback.print_exc()
    outputs.finish()  # After the termination file, which must not wait for a large one.
    return _exit_code(machine, ending)


def _exit_code(machine: host.Host, ending: Termination) -> int:
    logging.getLogger(__package__).info("%s: %s", ending.outcome, ending.reason)
    if ending.outcome not in ("user_error", "system_error"):
        return 0
    (machine.root / "output/failure").write_text(f"{ending.reason}\n{ending.traceback or ''}")
    return 1


if __name__ == "__main__":
    main(sys.argv[1:])
