"""A script that only saves, in the manner that its argument describes. It needs no library.

Each file begins with the number of its save. A line in the ledger marks each save as finished.
"""

import json
import os
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

manner = json.loads(sys.argv[1])
folder, ledger = Path(os.environ["SPOTRL_CHECKPOINT_DIR"]), Path(sys.argv[2])
names = [f"shard-{n}" for n in range(manner["files"])] if manner["shards"] else []
names = names or ["weights", "optimizer", "buffer"][: manner["files"]]


def append(path: Path, line: object) -> None:
    with path.open("a") as file:
        print(json.dumps(line), file=file)


def write(path: Path, number: int) -> None:
    content = f"{number}\n".encode().ljust(manner["size_bytes"])
    with path.open("wb", buffering=0) as file:
        file.write(content[: len(content) // 2])
        time.sleep(manner["write_s"])
        file.write(content[len(content) // 2 :])


def save(number: int) -> None:
    layout, newest = manner["layout"], folder / f"step-{number * manner['stride']}"
    place = {"folders": newest, "renamed folders": folder / "tmp"}.get(layout, folder)
    place.mkdir(exist_ok=True)
    for n, name in enumerate(names):
        time.sleep(manner["pause_s"] * bool(n))
        write(place / (f"{name}.tmp" if layout == "renamed files" else name), number)
        if layout == "renamed files":
            (place / f"{name}.tmp").replace(place / name)
    if layout == "renamed folders":
        place.rename(newest)
    append(ledger, [number, time.time()])
    shutil.rmtree(folder / f"step-{(number - 2) * manner['stride']}", ignore_errors=True)
    if manner["announces"]:
        open(os.environ["SPOTRL_SAVED"], "w").close()  # noqa: PTH123


def train(steps: int) -> int:
    ends_at = time.monotonic() + manner["train_s"]
    while (left_s := ends_at - time.monotonic()) > 0 and not warned.wait(min(left_s, 0.5)):
        steps += 1
        if manner["reports"]:
            append(Path(os.environ["SPOTRL_METRICS_FILE"]), {"env_steps": steps})
    return steps


warned, saving, steps = threading.Event(), threading.Thread(), 0
if manner["obeys"]:
    signal.signal(signal.SIGTERM, lambda *_: warned.set())
saving.start()
for number in range(1, sys.maxsize):
    steps = train(steps)
    while saving.is_alive() and not warned.is_set():
        steps = train(steps)
    saving.join()
    (saving := threading.Thread(target=save, args=[number])).start()
    if warned.is_set() or not manner["in_background"]:
        saving.join()
    if warned.is_set():
        break
