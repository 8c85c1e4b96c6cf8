"""The head's one background uploader. Order matters: metrics, then files, then the manifest."""

import logging
import queue
import threading
import time
from collections.abc import Callable

from spotrl_contract.storage.bucket import UnavailableError

log = logging.getLogger(__name__)


class Uploads:
    def __init__(self) -> None:
        self._queue: queue.Queue[Callable[[], object]] = queue.Queue()
        self._error: Exception | None = None
        threading.Thread(target=self._serve, daemon=True).start()

    @property
    def idle(self) -> bool:
        if self._error:
            raise self._error
        return self._queue.unfinished_tasks == 0

    def add(self, upload: Callable[[], object]) -> None:
        self._queue.put(upload)

    def finish(self) -> None:
        self._queue.join()
        if self._error:
            raise self._error

    def _serve(self) -> None:
        while True:
            upload = self._queue.get()
            try:
                patiently(upload)
            except Exception as error:
                self._error = error
            self._queue.task_done()


def patiently(transfer: Callable[[], object]) -> None:
    """Outlasts an outage of S3. The supervisor ends the boot if that goes on too long."""
    pause_s = 0.5
    while True:
        try:
            transfer()
            return
        except UnavailableError as error:
            log.warning("%s; trying again", error)
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, 15)
