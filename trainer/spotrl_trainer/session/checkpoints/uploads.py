"""The head's one background uploader. Order matters: metrics, then files, then the manifest."""

import logging
import queue
import threading
from collections.abc import Callable

import tenacity

from spotrl_contract.storage.bucket import DeniedError, UnavailableError

log = logging.getLogger(__name__)

_DENIED_TRIES = 6  # A changed policy or key takes some seconds to reach S3.


def _is_denied_for_good(attempt: tenacity.RetryCallState) -> bool:
    error = attempt.outcome and attempt.outcome.exception()
    return isinstance(error, DeniedError) and attempt.attempt_number >= _DENIED_TRIES


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(UnavailableError),
    wait=tenacity.wait_exponential(multiplier=0.5, max=15),
    stop=_is_denied_for_good,
    before_sleep=tenacity.before_sleep_log(log, logging.WARNING),
    reraise=True,
)
def retrying(transfer: Callable[[], object]) -> None:
    """Outlasts an outage of S3. The supervisor ends the boot if that goes on too long."""
    transfer()


class Uploads:
    """After an upload has failed for good, the rest are dropped and every method raises."""

    def __init__(self) -> None:
        self._queue: queue.Queue[Callable[[], object]] = queue.Queue()
        self._error: Exception | None = None
        threading.Thread(target=self._serve, daemon=True).start()

    @property
    def idle(self) -> bool:
        self._raise_any_error()
        return self._queue.unfinished_tasks == 0

    def add(self, upload: Callable[[], object]) -> None:
        self._raise_any_error()
        self._queue.put(upload)

    def finish(self) -> None:
        self._queue.join()
        self._raise_any_error()

    def _raise_any_error(self) -> None:
        if self._error:
            raise self._error

    def _serve(self) -> None:
        while True:
            upload = self._queue.get()
            try:
                if self._error is None:  # A manifest must not follow a file that is missing.
                    retrying(upload)
            except Exception as error:
                self._error = error
            self._queue.task_done()
