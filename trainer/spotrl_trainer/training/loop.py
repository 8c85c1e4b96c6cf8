"""The training loop: restore, iterate, checkpoint, and stop."""

import logging
import threading
import time
from collections import deque
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray.rllib.algorithms.impala import IMPALA
from torch.optim.optimizer import register_optimizer_step_post_hook

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.node_files import (
    MIN_EPISODES,
    Heartbeat,
    Progress,
    Ready,
    Termination,
)
from spotrl_contract.protocol.record import Record
from spotrl_contract.spec.model import Evaluation
from spotrl_contract.storage import metrics
from spotrl_contract.storage.bucket import Bucket
from spotrl_trainer.checkpoints import saving
from spotrl_trainer.checkpoints.replay_log import ReplayLog
from spotrl_trainer.checkpoints.uploads import Uploads, patiently
from spotrl_trainer.machine import host
from spotrl_trainer.machine.tasks import Mailbox, UserError
from spotrl_trainer.rllib import state
from spotrl_trainer.rllib.configuration import configure, vectorise
from spotrl_trainer.rllib.losses import finite_losses
from spotrl_trainer.sampling.pool import Fleet
from spotrl_trainer.sampling.runner import means
from spotrl_trainer.training.profiling import Profile
from spotrl_trainer.training.side_tasks import Rollouts, TrialExport

log = logging.getLogger(__name__)

_UPDATE_GRACE_S = 10  # How long an update may go on after a warning, before it is cut short.


class _WindDownError(BaseException):
    """Not an Exception, so that nothing in RLlib or the user's code swallows it."""


class Loop:
    def __init__(self, record: Record, bucket: Bucket, fleet: Fleet, mailbox: Mailbox) -> None:
        self._record, self._bucket, self._fleet, self._mailbox = record, bucket, fleet, mailbox
        self._setup = configure(record.spec, gpus=int(ray.cluster_resources().get("GPU", 0)))
        vectorise(self._setup, record.envs_per_runner, host.Host.find().cpus)
        self._spec = spec = self._setup.spec
        run, epoch = record.name, record.epoch
        config = self._setup.config
        self._trial, self._rollouts = TrialExport(mailbox.folder), Rollouts(record, mailbox.folder)
        self._algorithm = config.build_algo()
        fleet.configure(config, spec, epoch, streaming=isinstance(self._algorithm, IMPALA))
        self._uploads = Uploads()
        self._metrics = saving.MetricsLog(bucket, run, epoch, self._uploads)
        self._profile = Profile(record, bucket, self._uploads)
        buffer = self._algorithm.local_replay_buffer
        self._replay = ReplayLog(buffer, bucket, run, epoch, mailbox.folder / "replay")
        self._tally, ready = self._restore()
        window = config.metrics_num_episodes_for_smoothing
        self._tally.recent_results = deque(self._tally.recent_results, window)
        self._schedule = saving.Schedule(spec.checkpoint, self._tally.progress.iteration)
        self._sequence, self._beat_at, self._evaluate_at = 0, 0.0, 0.0
        self._warned_at: float | None = None
        self._export_warning: str | None = None
        self._uploading: Path | None = None
        fleet.on_wait, fleet.proven = self._while_sampling, self._tally.progress.iteration > 0
        fleet.crashes = max(self._tally.progress.env_crashes, record.progress.env_crashes)
        self._algorithm.env_runner.attach(fleet, self._replay.add)
        register_optimizer_step_post_hook(self._while_learning)
        self._beat()
        mailbox.post(ready)

    def run(self) -> Termination:
        ending = Termination(outcome="signalled", reason="asked to wind down")
        try:
            while not (met := self._tally.progress.rule_met(self._spec.stop)):
                iteration_s = self._iterate()
                self._profile.after_iteration()
                self._rollouts.start_if_due(self._tally.progress, self._algorithm.env_runner)
                # A slow upload delays the next checkpoint; it never queues them up.
                due = self._schedule.due(self._tally.progress.iteration, iteration_s)
                if due and not (self._uploading and self._uploading.exists()):
                    self._checkpoint(final=False)
            ending = Termination(outcome="finished", reason=met)
        except _WindDownError:
            log.info("winding down after iteration %d", self._tally.progress.iteration)
        finally:
            self._beat()
            self._metrics.flush()
            self._profile.finish()
        if self._tally.progress.iteration > self._schedule.saved_iteration or self._replay.unsaved:
            self._checkpoint(final=True)
        self._uploads.finish()
        return ending

    def _restore(self) -> tuple[state.Tally, Ready]:
        record, folder = self._record, self._mailbox.folder / "restored"
        candidates = record.head.resume_from if record.head else []
        corrupt = saving.download_checkpoint(self._bucket, record.name, candidates, folder)
        tally = self._begin() if corrupt == candidates else state.restore(self._algorithm, folder)
        notes = self._replay.refill(tally.replay_segments)
        notes += self._setup.notes if corrupt == candidates else []
        for note in notes:
            log.info(note)
        return tally, Ready(
            epoch=record.epoch,
            corrupt=corrupt,
            notes=notes,
            stop=self._spec.stop,
            checkpoint=self._spec.checkpoint,
            envs_per_runner=self._setup.config.num_envs_per_env_runner,
        )

    def _begin(self) -> state.Tally:
        spec, path = self._spec, self._mailbox.folder / "warm_start"
        if spec.warm_start:
            patiently(partial(self._bucket.download, self._bucket.key_of(spec.warm_start), path))
            state.warm_start(self._algorithm, self._setup.spaces, path)
        if spec.export.trial:
            self._trial.start(self._record)
        return state.Tally()

    def _iterate(self) -> float:
        fleet, tally, started = self._fleet, self._tally, time.monotonic()
        losses = finite_losses(self._algorithm.train())
        iteration_s, before = time.monotonic() - started, tally.progress
        tally.recent_results.extend(fleet.results)
        recent = means(tally.recent_results)
        tally.progress = Progress(
            iteration=before.iteration + 1,
            env_steps=before.env_steps + fleet.steps_by_node.total(),
            episodes=before.episodes + len(fleet.results),
            episode_return=recent.pop("episode_return", None),
            training_s=round(before.training_s + iteration_s, 3),
            env_crashes=fleet.crashes,
        )
        line = {"epoch": self._record.epoch, **tally.progress.model_dump(), "time": time.time()}
        line |= {"steps_by_node": dict(fleet.steps_by_node), "losses": losses}
        line |= {"sampling_s": round(fleet.sampling_s, 3), "runner_s": round(fleet.runner_s, 4)}
        self._metrics.add(line | ({"info": recent} if recent else {}))
        log.info(metrics.log_line(line))
        fleet.end_iteration()
        return iteration_s

    def _checkpoint(self, final: bool) -> None:
        score = self._score(final)
        tally, started = self._tally, time.monotonic()
        self._sequence += 1
        folder = self._mailbox.folder / keys.checkpoint_id(self._record.epoch, self._sequence)
        folder.mkdir()
        self._metrics.settle()
        self._replay.close_segment(tally.replay_segments, self._uploads, final)
        state.save(self._algorithm, tally, self._setup.spaces, folder)
        replay_from = min(tally.replay_segments, default=None)
        upload = partial(saving.upload_checkpoint, self._bucket, self._record.name, folder)
        self._uploads.add(partial(upload, tally.progress, score, replay_from))
        self._uploading = folder
        self._schedule.saved(tally.progress.iteration, time.monotonic() - started)

    def _score(self, final: bool) -> float | None:
        spec, tally = self._spec, self._tally
        if spec.evaluation is None:
            values = means(tally.recent_results) if tally.progress.episodes >= MIN_EPISODES else {}
        elif final or time.monotonic() >= self._evaluate_at:
            values = self._evaluate(spec.evaluation)
        else:
            values = {}
        name = spec.checkpoint.best_by.removeprefix("-")
        if values and name not in values:
            raise UserError(f"checkpoint.best_by: no episode's last `info` has a number {name!r}")
        return values[name] * (1 if name == spec.checkpoint.best_by else -1) if values else None

    def _evaluate(self, settings: Evaluation) -> dict[str, float]:
        try:
            results = self._fleet.evaluate(
                self._algorithm.env_runner.get_state(), settings.episodes
            )
        except _WindDownError:  # Saving comes first.
            return {}
        self._evaluate_at = time.monotonic() + (settings.every or timedelta()).total_seconds()
        self._metrics.amend({"evaluation": means(results)})
        return means(results)

    def _beat(self) -> None:
        """Steps are counted as they arrive, so that a long iteration is not taken for a stall."""
        fleet, progress = self._fleet, self._tally.progress
        steps = progress.env_steps + fleet.steps_by_node.total() + fleet.pending_steps
        progress = progress.model_copy(update={"env_steps": steps, "env_crashes": fleet.crashes})
        self._mailbox.post(
            Heartbeat(
                progress=progress,
                last_env_crash=fleet.last_crash,
                export_warning=self._export_warning,
            )
        )
        self._beat_at = time.monotonic()

    def _warned_s(self) -> float | None:
        if self._warned_at is None and (self._mailbox.folder / "wind_down").exists():
            self._warned_at = time.monotonic()
        return None if self._warned_at is None else time.monotonic() - self._warned_at

    def _while_sampling(self) -> None:
        if self._warned_s() is not None:
            raise _WindDownError
        if time.monotonic() - self._beat_at > 1:
            self._export_warning = self._trial.warning()
            self._beat()

    def _while_learning(self, *_: Any) -> None:
        on_main_thread = threading.current_thread() is threading.main_thread()
        if on_main_thread and (self._warned_s() or 0) > _UPDATE_GRACE_S:
            raise _WindDownError
