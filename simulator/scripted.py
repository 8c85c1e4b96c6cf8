"""Work that only pretends to train, under the real node protocol and with real files."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.node_files import (
    CheckpointManifest,
    Digest,
    Heartbeat,
    Manifest,
    ModelManifest,
    Progress,
    Ready,
    Termination,
)
from spotrl_contract.protocol.record import EXPORT, Head, Record
from spotrl_contract.spec.choices import Choices
from spotrl_contract.storage.bucket import Bucket, UnavailableError
from spotrl_trainer.node.host import Host
from spotrl_trainer.node.supervisor import Report


@dataclass
class Script:
    iteration_s: float = 20
    most_at_once: int = 1  # Iterations in one tick.
    hung: bool = False
    crashes: int = 0  # Of the environment.
    replays: bool = False
    export_warning: str | None = None
    notes: tuple[str, ...] = ()
    worse_than: tuple[str, ...] = ()
    can_join: bool = True
    can_checkpoint: bool = True
    ending: Termination | None = None
    export_ending: Termination | None = None
    score: Callable[[int], float] = float
    is_alive: Callable[[Head], bool] = lambda head: True
    has_runners: Callable[[Head], bool] = lambda head: True  # On its secondaries.
    adapt: Callable[["Script", Record], object] = lambda script, record: None  # To one run.


def _files(name: str, body: bytes) -> dict[str, Digest]:
    return {name: Digest(size_bytes=len(body), sha256=hashlib.sha256(body).hexdigest())}


class ScriptedWork:
    port = 6379

    def __init__(
        self, host: Host, bucket: Bucket, now: Callable[[], datetime], script: Script
    ) -> None:
        self._host, self._bucket, self._now, self.script = host, bucket, now, script
        self._keys = keys.RunKeys(host.run)
        self._record: Record | None = None
        self._following: Head | None = None
        self._report = Report()
        self._earlier_crashes = 0
        self._pending: list[tuple[str, bytes]] = []  # One a tick, so a kill can come between two.
        self._outcome: Termination | None = None
        self._saved = self._sequence = 0
        self._segments: list[str] = []
        self._iterated_at = now()
        self.progress = Progress()
        self.winding_down = False
        self.starved_s = 0.0  # Without a runner.

    def prepare(self, record: Record) -> None: ...

    def warm_up(self, token: str) -> None: ...

    def lead(self, record: Record) -> None:
        self._record = record
        self.script.adapt(self.script, record)

    export = lead

    def follow(self, head: Head, epoch: int, token: str) -> None:
        self._following, self._report = head, Report(Ready(epoch=epoch))

    def wind_down(self) -> None:
        self.winding_down = True

    def halt(self) -> None:
        self._record, self._following, self._report = None, None, Report()

    def report(self) -> Report:
        if self._following and not (self.script.can_join and self.script.is_alive(self._following)):
            return Report(ending=Termination(outcome="system_error", reason="no connection"))
        if self._record is None or self.script.hung:
            return self._report
        with suppress(UnavailableError):
            if self._outcome is None:
                work = self._export if self._host.slot == EXPORT else self._train
                work(self._record)
            if self._pending:
                self._bucket.put(*self._pending[0])
                del self._pending[0]
        return replace(self._report, ending=None if self._pending else self._outcome)

    def _train(self, record: Record) -> None:
        assert record.head
        is_starved = record.spec.head_only_learns and not self.script.has_runners(record.head)
        if self._report.ready is None and (record.head.resume_from or not is_starved):
            self._restore(record)  # Without a checkpoint, only a secondary knows the spaces.
        if is_starved:
            self.starved_s += (self._now() - self._iterated_at).total_seconds()
            self._iterated_at = self._now()
        elapsed_s = (self._now() - self._iterated_at).total_seconds()
        if elapsed_s >= self.script.iteration_s and not self.progress.rule_met(record.spec.stop):
            done = min(round(elapsed_s / self.script.iteration_s), self.script.most_at_once)
            count, self._iterated_at = self.progress.iteration + done, self._now()
            self.progress = Progress(
                iteration=count,
                env_steps=1000 * count,
                episodes=10 * count,
                episode_return=self.script.score(count),
                training_s=self.progress.training_s + elapsed_s,
                env_crashes=self._earlier_crashes + self.script.crashes,
            )
            crash = f"crash {self.progress.env_crashes}" if self.script.crashes else None
            heartbeat = Heartbeat(
                progress=self.progress,
                last_env_crash=crash,
                export_warning=self.script.export_warning,
            )
            self._report = replace(self._report, heartbeat=heartbeat)
        if met := self.progress.rule_met(record.spec.stop):
            self._outcome = Termination(outcome="finished", reason=met)
        elif self.winding_down:
            self._outcome = Termination(outcome="signalled", reason="asked to wind down")
        every = 1 if self._outcome else record.spec.checkpoint.iterations or 1
        if self.progress.iteration >= self._saved + every and self.script.can_checkpoint:
            self._save(record)
        self._outcome = self._outcome or self.script.ending

    def _restore(self, record: Record) -> None:
        assert record.head
        corrupt = []
        for candidate in record.head.resume_from:
            if (manifest := self._load(candidate)) and manifest.is_of(record.id):
                self.progress, self._saved = manifest.progress, manifest.progress.iteration
                break
            corrupt.append(candidate)
        self._iterated_at = self._now()
        # As a real head, whose count never falls.
        self._earlier_crashes = max(self.progress.env_crashes, record.progress.env_crashes)
        self.progress = self.progress.model_copy(update={"env_crashes": self._earlier_crashes})
        ready = Ready(
            epoch=record.epoch, corrupt=corrupt, notes=list(self.script.notes), envs_per_runner=4
        )
        if record.spec.is_tuned:
            algorithm = record.spec.algorithm or "PPO"
            ready.choices = Choices(algorithm=algorithm, config={"gamma": 0.9})
        self._report = Report(ready, Heartbeat(progress=self.progress))

    def _load(self, checkpoint: str) -> CheckpointManifest | None:
        folder = self._keys.checkpoint(checkpoint)
        stored = self._bucket.get(folder + keys.CHECKPOINT_MANIFEST)
        state = self._bucket.get(folder + keys.TRAINING_STATE)
        if not (stored and state):
            return None
        manifest = CheckpointManifest.model_validate_json(stored.body)
        return manifest if manifest.files == _files(keys.TRAINING_STATE, state.body) else None

    def _save(self, record: Record) -> None:
        self._saved, self._sequence = self.progress.iteration, self._sequence + 1
        name = keys.checkpoint_id(record.epoch, self._sequence)
        if self.script.replays:  # A buffer that holds two segments.
            self._segments = [*self._segments[-1:], name]
            self._pending.append((self._keys.replay + name, b""))
        body, score = f"iteration {self._saved}".encode(), self.progress.settled_return
        manifest = CheckpointManifest(
            files=_files(keys.TRAINING_STATE, body),
            progress=self.progress,
            score=score,
            replay_from=min(self._segments, default=None),
            run_id=record.id,
        )
        self._queue(self._keys.checkpoint(name), manifest, keys.CHECKPOINT_MANIFEST, body)

    def _export(self, record: Record) -> None:
        assert record.export
        checkpoint = record.export.checkpoint
        if self.script.export_ending:
            self._outcome = self.script.export_ending
        elif self._load(checkpoint) is None:
            self._outcome = Termination(
                outcome="system_error", reason="corrupt", corrupt=[checkpoint]
            )
        else:
            body = checkpoint.encode()
            manifest = ModelManifest(
                files=_files("model.onnx", body),
                episode_return=1.0,
                notes=list(self.script.notes),
                worse_than=list(self.script.worse_than),
            )
            self._queue(self._keys.model(self._host.job), manifest, keys.MODEL_MANIFEST, body)
            self._outcome = Termination(outcome="finished", reason="exported")

    def _queue(self, folder: str, manifest: Manifest, name: str, body: bytes) -> None:
        self._pending += [(folder + file, body) for file in manifest.files]
        self._pending.append((folder + name, manifest.to_bytes()))
