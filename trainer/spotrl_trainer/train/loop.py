"""Drives an engine through a session: iterate, score, checkpoint, and stop."""

import logging
import math
import time
from collections import deque
from datetime import timedelta
from statistics import pstdev
from typing import TYPE_CHECKING, Any

from spotrl_contract.protocol.node_files import (
    MIN_EPISODES,
    CheckpointFacts,
    Evaluated,
    Heartbeat,
    Progress,
    Termination,
)
from spotrl_contract.spec import differences
from spotrl_contract.spec.schema.model import POLICY_RETURN, Spec
from spotrl_contract.spec.schema.sections import Evaluation
from spotrl_trainer.envs import episode_limit, seeding
from spotrl_trainer.envs.normalize import rewards
from spotrl_trainer.envs.results import Result, means
from spotrl_trainer.errors import MisfitError, UserError
from spotrl_trainer.rollout.sampler import OutOfTime, Sampler
from spotrl_trainer.session.checkpoints import files
from spotrl_trainer.session.checkpoints.replay_log import ReplayLog
from spotrl_trainer.session.checkpoints.schedule import Schedule
from spotrl_trainer.session.checkpoints.transfer import Downloaded
from spotrl_trainer.train.diagnosis import Diagnosis
from spotrl_trainer.train.engine import Engine
from spotrl_trainer.train.side_tasks import SideTasks

if TYPE_CHECKING:  # It imports tensorboardX, which imports torch.
    from spotrl_trainer.session.training_session import TrainingSession

log = logging.getLogger(__name__)

_HEARTBEAT_EVERY_S = 1
_PAUSE_AFTER_A_CUT = 10  # After an evaluation hit the episode limit, in multiples of its length.
_UPDATE_GRACE_S = 10  # How long an update may go on after a warning, before it is cut short.
# To learn from the last steps after `stop.time`: so many seconds, or that share of it if more.
_OVERTIME_S, _OVERTIME_SHARE = 3, 0.06


class _WindDown(BaseException):
    """Not an Exception, so that nothing in an engine or the user's code swallows it."""


class Loop:
    """It is also the engine's `Observer`."""

    def __init__(
        self,
        spec: Spec,
        session: "TrainingSession",
        engine: Engine,
        sampler: Sampler,
        replay: ReplayLog,
        side_tasks: SideTasks,
        schedule: Schedule,
    ) -> None:
        self._spec = spec
        self._session = session
        self._engine = engine
        self._sampler = sampler
        self._replay = replay
        self._side_tasks = side_tasks
        self._history = files.History(engine.about.spaces)
        self._schedule = schedule
        self._diagnosis = Diagnosis(lambda: side_tasks.survey)
        self._heartbeat_at = 0.0
        self._evaluate_at = 0.0
        self._evaluated: Evaluated | None = None  # Since the last checkpoint.
        self._cut_at = math.inf
        self._has_updated = False

    def run(self, restored: Downloaded | None) -> Termination:
        notes = self._resume(restored) if restored else self._begin()
        self._send_heartbeat()
        about = self._engine.about
        self._session.ready(self._spec, notes, about.envs_per_runner, about.choices)
        try:
            # A trial's scores are read between its saves, and its first iteration may pass a tenth.
            scores_the_start = self._schedule.whole or self._spec.imitation
            if not restored and self._spec.evaluation and scores_the_start:
                self._checkpoint(self._score(final=False), final=False)
            reason = self._train()
            if not (restored or self._has_updated):
                reason += ", before the first update: the policy has learnt nothing"
            # An earlier head may have saved the final policy, and had no time to score it.
            unscored = restored and restored.facts.score is None and self._spec.evaluation
            if self._is_unsaved or unscored:
                self._checkpoint(self._score(final=True), final=True)
            self._side_tasks.after_training(self._history.progress, self._engine.policy)
            ending = Termination(outcome="finished", reason=reason)
        except _WindDown:
            log.info("winding down after iteration %d", self._history.progress.iteration)
            if self._is_unsaved:  # Saving comes first, so it is not evaluated.
                score = None if self._spec.evaluation else self._score(final=True)
                self._checkpoint(score, final=True)
            ending = Termination(outcome="signalled", reason="asked to wind down")
        finally:
            self._send_heartbeat()
            self._side_tasks.finish()
            self._session.finish()
        return ending

    @property
    def share_done(self) -> float:
        return self._history.progress.share_of(self._schedule.whole or self._spec.stop)

    def while_sampling(self) -> None:
        if self._session.warned_s is not None:
            raise _WindDown
        if time.monotonic() > self._cut_at:
            raise OutOfTime
        if time.monotonic() - self._heartbeat_at > _HEARTBEAT_EVERY_S:
            self._side_tasks.poll()
            self._send_heartbeat()

    def while_learning(self) -> None:
        self._has_updated = True
        if (self._session.warned_s or 0) > _UPDATE_GRACE_S:
            raise _WindDown
        if time.monotonic() > self._cut_at:
            raise OutOfTime

    def keep(self, chunk: Any, steps: int) -> None:
        self._replay.append(chunk, steps, self._engine.about.format)

    def recent(self, results: list[Result]) -> list[Result]:
        return [*self._history.recent_results, *results][-self._engine.about.recent_episodes :]

    def _begin(self) -> list[str]:
        if folder := self._session.warm_start():
            state, theirs = files.read_training(folder)
            if theirs.spaces != (ours := self._history.spaces):
                raise UserError(
                    f"warm_start: that run has {theirs.spaces}, but this one has {ours}"
                )
            self._engine.warm_start(state)
        self._side_tasks.begin(self._sampler.snapshot)
        return self._engine.about.notes

    def _resume(self, restored: Downloaded) -> list[str]:
        ours, (state, history) = self._history.spaces, files.read_training(restored.folder)
        if restored.changed and history.spaces != ours:
            raise MisfitError(f"it has {history.spaces}, but now there are {ours}")
        if differences.of_scoring(restored.changed):
            history.recent_results.clear()
            history.progress = history.progress.without_returns()
        notes = []
        if not restored.keeps_replay and history.replay_segments:
            history.replay_segments = {}
            state.pop(rewards.KEY, None)
            notes.append("the replay buffer starts again, since its steps are of another task")
        self._history = history
        self._engine.restore(state, self._replay.read(history.replay_segments), restored.changed)
        self._schedule.saved(history.progress, cost_s=0)
        if lost := self._replay.lost_steps:
            notes.append(f"{lost} steps of the replay buffer could not be restored")
        return notes

    def _train(self) -> str:
        """Returns the stop rule that was met. What met it is left to the final checkpoint."""
        due = False
        while not (met := self._history.progress.rule_met(self._spec.stop)):
            # A slow upload delays the next checkpoint; it never queues them up.
            if due and not self._session.is_uploading:
                self._checkpoint(self._score(final=False), final=False)
            iteration_s = self._iterate()
            self._side_tasks.after_iteration(self._history.progress, self._engine.policy)
            due = self._schedule.due(self._history.progress, iteration_s)
        return met

    def _iterate(self) -> float:
        history, started = self._history, time.monotonic()
        if limit := self._spec.stop and self._spec.stop.time:
            limit_s = limit.total_seconds()
            self._sampler.until = started + limit_s - history.progress.training_s + 0.001
            self._cut_at = self._sampler.until + max(_OVERTIME_S, _OVERTIME_SHARE * limit_s)
        measures = self._engine.iterate(self)
        iteration_s, self._cut_at = time.monotonic() - started, math.inf
        self._has_updated |= bool(measures["losses"])  # Some learn in a thread of their own.
        sampled, before = self._sampler.end_iteration(), history.progress
        history.recent_results = deque(self.recent(sampled.results))
        episodes = before.episodes + len(sampled.results)
        recent = self._recent_means(least=min(episodes, MIN_EPISODES))
        names = [name for name in recent if name.startswith(POLICY_RETURN)]
        by_policy = {name.removeprefix(POLICY_RETURN): recent.pop(name) for name in sorted(names)}
        goals = (self._spec.stop and self._spec.stop.policy_return) or {}
        history.progress = Progress(
            iteration=before.iteration + 1,
            env_steps=before.env_steps + sampled.steps_by_node.total(),
            episodes=episodes,
            episode_return=recent.pop("episode_return", None),
            training_s=round(before.training_s + iteration_s, 3),
            env_crashes=self._sampler.crashes.count,
            policy_return={name: by_policy[name] for name in goals if name in by_policy},
        )
        line = history.progress.model_dump() | {
            "time": time.time(),
            "steps_by_node": dict(sampled.steps_by_node),
            "losses": {},
            "sampling_s": round(sampled.sampling_s, 3),
            "runner_s": round(sampled.runner_s, 4),
        }
        returns = [result["episode_return"] for result in history.recent_results]
        learner = measures.get("learner", {})
        self._diagnosis.after_iteration(history.progress, self.share_done, returns, learner)
        groups = measures | {"policy_return": by_policy, "info": recent}
        self._session.log(line | {name: values for name, values in groups.items() if values})
        return iteration_s

    def _recent_means(self, least: int) -> Result:
        """Empty with fewer than `least` episodes, as after a change of the task."""
        results = self._history.recent_results
        enough = len(results) >= min(least, self._engine.about.recent_episodes)
        return means(results if enough else [])

    @property
    def _is_unsaved(self) -> bool:
        trained = self._history.progress.iteration > self._schedule.saved_iteration
        return trained or self._replay.unsaved_steps > 0

    def _checkpoint(self, score: float | None, final: bool) -> None:
        history, about, started = self._history, self._engine.about, time.monotonic()
        state = self._engine.save()
        history.replay_segments = self._replay.close_segment(
            history.replay_segments, about.replay_capacity, final
        )
        facts = CheckpointFacts(
            progress=history.progress,
            score=score,
            replay_from=min(history.replay_segments, default=None),
            engine=about.name,
            engine_version=about.version,
            spaces=about.spaces,
            evaluation=self._evaluated,
        )
        self._evaluated = None
        with self._session.committing(facts) as folder:
            files.write_policy(folder, self._engine.policy(), about.format)
            files.write_training(folder, state, history, about.format)
            if snapshot := self._sampler.snapshot:
                snapshot.write(folder, about.format)
        self._schedule.saved(history.progress, time.monotonic() - started)

    def _score(self, final: bool) -> float | None:
        spec, history = self._spec, self._history
        if spec.evaluation is None:
            has_enough = history.progress.episodes >= MIN_EPISODES
            values = self._recent_means(MIN_EPISODES) if has_enough else {}
        elif final or time.monotonic() >= self._evaluate_at:
            values = self._evaluate(spec.evaluation)
        else:
            values = {}
        name = spec.checkpoint.best_by.removeprefix("-")
        if name not in values and (name.startswith(POLICY_RETURN) or episode_limit.CUT in values):
            return None  # That policy has not acted, or no episode came to its last `info`.
        if values and name not in values:
            raise UserError(f"checkpoint.best_by: no episode's last `info` has a number {name!r}")
        return values[name] * (1 if name == spec.checkpoint.best_by else -1) if values else None

    def _evaluate(self, settings: Evaluation) -> Result:
        started, pause_s = time.monotonic(), (settings.every or timedelta()).total_seconds()
        values = means(results := self._engine.evaluate(settings.episodes, self))
        if episode_limit.CUT in values:
            values[episode_limit.CUT] = sum(episode_limit.CUT in result for result in results)
            pause_s = max(pause_s, _PAUSE_AFTER_A_CUT * (time.monotonic() - started))
            log.warning(episode_limit.note("an evaluation"))
        else:
            self._diagnosis.after_evaluation([result["episode_return"] for result in results])
            self._evaluated = Evaluated(
                seed=settings.seed,
                episodes=settings.episodes,
                copies=seeding.copies(settings.episodes, self._engine.about.envs_per_runner),
                episode_return=values["episode_return"],
                deviation=pstdev(result["episode_return"] for result in results),
            )
        self._evaluate_at = time.monotonic() + pause_s
        self._session.amend({"evaluation": values})
        return values

    def _send_heartbeat(self) -> None:
        """Steps are counted as they arrive, so that a long iteration is not taken for a stall."""
        progress, crashes = self._history.progress, self._sampler.crashes
        so_far = {
            "env_steps": progress.env_steps + self._sampler.steps,
            "env_crashes": crashes.count,
        }
        self._session.heartbeat(
            Heartbeat(
                progress=progress.model_copy(update=so_far),
                last_env_crash=crashes.last,
                export_warning=self._side_tasks.export_warning,
                # A search expects some of its trials to learn nothing.
                warnings={} if self._schedule.whole else self._diagnosis.findings,
                baselines=self._side_tasks.survey.baselines,
            )
        )
        self._heartbeat_at = time.monotonic()
