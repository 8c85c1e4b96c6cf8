"""A host's first process. It runs the trainer, and takes every descendant with it when it ends.

It ends when its standard input closes, which the system sees to even if the cloud is killed.
"""

import select
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from spotrl_trainer.node import keeper


def main(disk: Path, failure_file: Path, command: list[str]) -> int:
    keeper.adopt_orphans()
    signalled: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signalled.append(number))
    trainer = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    while trainer.poll() is None and not select.select([sys.stdin], [], [], 0.1)[0]:
        if signalled:
            trainer.send_signal(signalled.pop())
    code = trainer.returncode
    keeper.kill_descendants()
    with suppress(FileNotFoundError):
        shutil.copy(disk / "ml/output/failure", failure_file)
    shutil.rmtree(disk, ignore_errors=True)
    return 0 if code == 0 else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
