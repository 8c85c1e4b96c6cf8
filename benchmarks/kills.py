"""Torn restores and lost work, beside a copy on a timer: `python -m benchmarks.kills [COUNT]`.

Each seed draws a way of saving, and runs `saver.py` under the head's real watching and committing,
with default settings and a folder for a bucket. It is killed at a random moment after its first
whole save, half of the time with warning.
"""

import json
import multiprocessing
import random
import shutil
import statistics
import sys
import tempfile
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.listing import Listing
from spotrl_contract.protocol.record import PRIMARY, Head, Record
from spotrl_contract.spec.schema.model import Spec
from spotrl_local.disk import Disk
from spotrl_trainer.command import store
from spotrl_trainer.command.attempt import Attempt
from spotrl_trainer.command.launch import CHECKPOINTS, Launch
from spotrl_trainer.command.rank import Rank
from spotrl_trainer.command.ranks import Ranks
from spotrl_trainer.command.saves import Outlet
from spotrl_trainer.node.host import Host
from spotrl_trainer.node.mailbox import Mailbox
from spotrl_trainer.session.checkpoints.uploads import Uploads
from spotrl_trainer.session.training_session import TrainingSession

_AT_ONCE = 40  # They mostly sleep.
_TIMER_S = 10  # As long as the commit gap.
_KILLED_WITHIN_S = 25

Manner = dict[str, Any]
Outcome = tuple[bool, float]  # Whether the restore is torn, and the seconds of work lost.


class _Folder(Disk):
    is_cut_off = False

    def put(self, key: str, body: bytes, expect: str | None = None) -> str:
        if not self.is_cut_off:
            self.place(key, self.stage([body]))
        return ""

    def upload(self, path: Path, key: str) -> None:
        self.put(key, path.read_bytes())


def _manner(draw: random.Random) -> Manner:
    return {
        "layout": draw.choice(["in place", "renamed files", "folders", "renamed folders"]),
        "files": draw.randint(1, 3),
        "size_bytes": draw.choice([100, 200_000]),
        "stride": draw.choice([1, 1000]),
        "write_s": draw.choice([0, 0.05, 0.5]),
        "pause_s": draw.choice([0, 0.3, 4]),
        "train_s": draw.choice([0.2, 1, 5]),
        "announces": draw.random() < 0.1,
        **{name: draw.random() < 0.3 for name in ("in_background", "shards", "obeys")},
        "reports": draw.random() < 0.7,
    }


def _number_in(folder: Path, manner: Manner) -> int | None:
    """Of the save that a script would load: 0 if there is none, and None if it is torn."""
    steps = sorted(folder.glob("step-*"), key=lambda path: int(path.name.removeprefix("step-")))
    place = steps[-1] if steps else folder
    files = [path for path in place.glob("*") if path.is_file() and path.suffix != ".tmp"]
    found = {path.read_bytes() for path in files}
    if not (files or steps):
        return 0
    is_whole = len(files) == manner["files"] and len(found) == 1
    return int(min(found)) if is_whole and len(min(found)) == manner["size_bytes"] else None


def _launch(root: Path, manner: Manner) -> Launch:
    script, now = str(Path(__file__).with_name("saver.py")), datetime.now(UTC)
    command = [sys.executable, "-S", script, json.dumps(manner), str(root / "ledger")]
    head = Head(job="", boot="", address="", port=0, started_at=now, granted_at=now, resume_from=[])
    record = Record.model_construct(
        name="run", id="0", epoch=1, head=head, spec=Spec.model_validate({"command": command})
    )
    (root / "scratch").mkdir()
    return Launch(record, Host(root, "run", "", PRIMARY, "algo-1", "", 1), root / "scratch")


def _restore(bucket: _Folder, folder: Path) -> None:
    stored = bucket.keys(keys.RunKeys("run").checkpoints)
    if whole := [key for key in stored if key.endswith(keys.CHECKPOINT_MANIFEST)]:
        listing = bucket.get(whole[-1].replace(keys.CHECKPOINT_MANIFEST, keys.LISTING))
        assert listing
        assert store.unpack(bucket, "run", Listing.model_validate_json(listing.body).saved, folder)


def _copy(folder: Path, to: Path) -> None:
    shutil.rmtree(to, ignore_errors=True)
    with suppress(shutil.Error):  # A file went meanwhile.
        shutil.copytree(folder, to)


def trial(seed: int) -> tuple[Manner, list[Outcome]]:
    draw, root = random.Random(seed), Path(tempfile.mkdtemp())
    manner = _manner(draw) | {"warned": draw.random() < 0.5, "seed": seed}
    launch, bucket, uploads = _launch(root, manner), _Folder(root / "bucket"), Uploads()
    mailbox, folder, ledger = Mailbox(launch.scratch), launch.roots[CHECKPOINTS], root / "ledger"
    session, rank = (
        TrainingSession(launch.record, bucket, uploads, mailbox),
        Rank(launch, bucket, mailbox),
    )
    attempt = Attempt(launch, Outlet(session, uploads, Ranks(rank)), Listing())
    started_at = time.time()
    (head := threading.Thread(target=attempt.run, daemon=True)).start()
    copy_at, killed_at = started_at + draw.uniform(0, _TIMER_S), float("inf")
    while time.time() < killed_at:
        time.sleep(min(0.25, max(killed_at - time.time(), 0)))
        if ledger.exists() and killed_at == float("inf"):
            killed_at = time.time() + draw.uniform(0, _KILLED_WITHIN_S)
        if time.time() > copy_at:
            _copy(folder, root / "timer")
            copy_at += _TIMER_S
    if manner["warned"]:
        mailbox.ask_to_wind_down()
        head.join()
        session.finish()
        _copy(folder, root / "timer")  # It gets the same wait for the script's exit.
    else:
        bucket.is_cut_off = True
        session.heartbeat = lambda _: threading.Event().wait()  # type: ignore[assignment, method-assign]
        rank._program.close()
    _restore(bucket, root / "spotrl")
    finished_at = {0: started_at} | dict(map(json.loads, ledger.read_text().splitlines()))
    numbers = [_number_in(root / name, manner) for name in ("spotrl", "timer")]
    shutil.rmtree(root, ignore_errors=True)
    return manner, [
        (n is None, max(killed_at - finished_at.get(n or 0, killed_at), 0)) for n in numbers
    ]


def main(count: int, first: int = 0) -> None:
    with multiprocessing.get_context("fork").Pool(_AT_ONCE, maxtasksperchild=1) as pool:
        results = pool.map(trial, range(first, first + count), chunksize=1)
    for manner, ((is_torn, s), _) in results:
        if is_torn or s > 30:
            print("torn:" if is_torn else f"{s:.0f} s lost:", manner)
    for warned in (False, True):
        for n, name in enumerate(["spotrl", "a copy on a timer"]):
            found = [losses[n] for manner, losses in results if manner["warned"] == warned]
            lost_s = statistics.median(s for is_torn, s in found if not is_torn)
            torn = f"{sum(is_torn for is_torn, _ in found)} of {len(found)} torn"
            print(f"{'with' if warned else 'without'} warning, {name}: {torn}, {lost_s:.1f} s lost")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:] or ["1000"]))
