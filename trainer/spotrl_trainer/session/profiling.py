"""`record.profile`: where the head's time goes, over a minute of each epoch."""

import cProfile
import io
import marshal
import pstats
import time
from functools import partial

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Record
from spotrl_contract.storage.bucket import Bucket
from spotrl_trainer.session.checkpoints.uploads import Uploads

_LENGTH_S = 60


class Profile:
    def __init__(self, record: Record, bucket: Bucket, uploads: Uploads) -> None:
        self._bucket, self._uploads = bucket, uploads
        self._key = f"{keys.RunKeys(record.name).output}profile/epoch-{record.epoch}"
        self._profiler = cProfile.Profile() if record.spec.record.profile else None
        self._started_at: float | None = None

    def after_iteration(self) -> None:
        """The first iteration is left out, since it is mostly start-up."""
        if self._profiler and self._started_at is None:
            self._started_at = time.monotonic()
            self._profiler.enable()
        elif self._started_at and time.monotonic() - self._started_at > _LENGTH_S:
            self.finish()

    def finish(self) -> None:
        profiler, self._profiler = self._profiler, None
        if profiler and self._started_at:
            profiler.create_stats()
            raw = marshal.dumps(profiler.stats)
            text = io.StringIO()
            pstats.Stats(profiler, stream=text).sort_stats("cumulative").print_stats(60)
            self._uploads.add(partial(self._bucket.put, f"{self._key}.pstats", raw))
            self._uploads.add(
                partial(self._bucket.put, f"{self._key}.txt", text.getvalue().encode())
            )
