"""Waits for the head's epoch, and puts the parts of its training together."""

import operator
import os
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from spotrl_contract.protocol.node_files import Progress
from spotrl_contract.protocol.record import Record
from spotrl_trainer import ray_private
from spotrl_trainer.engines import choice, imitating, task
from spotrl_trainer.engines.defaults import choosing
from spotrl_trainer.envs import making
from spotrl_trainer.envs.env_snapshot import EnvSnapshot
from spotrl_trainer.envs.spaces import encoding, versions
from spotrl_trainer.errors import MachineError
from spotrl_trainer.evaluate import baselines
from spotrl_trainer.node import env_vars, gpu, host, tasks, watchdog
from spotrl_trainer.node.fork_server import ForkServer
from spotrl_trainer.node.mailbox import Mailbox
from spotrl_trainer.rollout.crashes import Crash, Crashes
from spotrl_trainer.rollout.local_cluster import LocalCluster
from spotrl_trainer.rollout.pool import Pool
from spotrl_trainer.rollout.pool_sampler import PoolSampler
from spotrl_trainer.rollout.sampler import patience_s
from spotrl_trainer.serialization import SAFETENSORS
from spotrl_trainer.session.checkpoints import files
from spotrl_trainer.session.checkpoints.replay_log import ReplayLog
from spotrl_trainer.session.checkpoints.schedule import Schedule
from spotrl_trainer.session.checkpoints.transfer import Downloaded
from spotrl_trainer.session.checkpoints.uploads import Uploads
from spotrl_trainer.session.profiling import Profile
from spotrl_trainer.session.training_session import TrainingSession
from spotrl_trainer.train.loop import Loop
from spotrl_trainer.train.side_tasks import SideTasks, SurveyOrder


def assemble(mailbox: Mailbox, machine: host.Host) -> tuple[Loop, Downloaded | None]:
    forks, needs_ray = ForkServer(), bool(os.environ[env_vars.NEEDS_RAY])
    torch.set_flush_denormal(True)  # Adam's moments decay into them, which are far slower.
    gpu.require_usable(machine.instance_type)
    cluster: Any = (
        _join_ray(machine, mailbox, choice.__name__) if needs_ray else LocalCluster(machine, forks)
    )
    pool = Pool(cluster)
    record, bucket, uploads = mailbox.wait_for(Record), host.connect(), Uploads()
    session, spec = TrainingSession(record, bucket, uploads, mailbox), record.spec
    whole = record.trial.whole if record.trial else None
    with pool.gathering():
        restored = session.restore()
    saved = restored.facts.progress if restored else Progress()
    is_proven = saved.iteration > 0
    crashes = Crashes(max(saved.env_crashes, record.progress.env_crashes), is_proven)
    timeout_s = spec.limits.env_timeout.total_seconds()
    watchdog.start(mailbox, timeout_s, "system_error" if is_proven else "user_error")
    origin = restored.folder if restored else session.warm_start()
    state = files.read_training(origin)[0] if origin else None
    version = encoding.version_of(state)
    # What a run has begun with is not refused later.
    screening = not restored or bool(restored.changed and version == versions.NEWEST)
    with_env: Callable[..., Any] = operator.call
    snapshot = None
    if spec.simulator or spec.head_only_learns:
        with_env = partial(_on_a_runner, pool, crashes, patience_s(spec, envs=1))
        snapshot = _kept_snapshot(restored) or with_env(
            partial(task.snapshot_for, spec, version, screening)
        )
        making.stand_in_with(snapshot)
    gpus = torch.cuda.device_count()
    saved_by, changed = (restored.facts.engine, restored.changed) if restored else (None, set())
    choices, notes = choice.choices_in(state) if restored and state else None, list[str]()
    if spec.is_tuned and not restored:
        choices, notes = choosing.probe_and_choose(spec, machine.cpus, state, whole, with_env)
    described = choice.describe(spec, version, screening, choices)
    described.notes[:0] = notes
    described = replace(described, opponents=partial(baselines.players, spec.baselines))
    setup = choice.choose(described, gpus, saved_by, changed, state)
    setup.vectorise(record.envs_per_runner, machine.cpus, with_env)
    if spec.imitation and not restored:
        learn = partial(imitating.imitate, setup.task, session.demonstrations(), setup.needs_ray)
        start, history, note = with_env(learn)
        files.write_training(session.own_warm_start(), start, history, SAFETENSORS)
        setup.notes.append(note)
    if setup.needs_ray and not needs_ray:
        pool.close()
        pool = Pool(_join_ray(machine, mailbox, type(setup).__module__))
    plan = setup.plan()
    pool.start_workers(plan, record.epoch)
    only_learns = spec.head_only_learns
    sampler = PoolSampler(pool, plan, crashes, snapshot if only_learns else None)
    loop = Loop(
        setup.spec,
        session,
        setup.engine(sampler),
        sampler,
        ReplayLog(bucket, uploads, record.name, record.epoch, mailbox.folder),
        SideTasks(
            record,
            Profile(record, bucket, uploads),
            setup.task.stamp if setup.needs_preflight else None,
            cluster.submit if only_learns else None,
            _survey_order(setup.task) if spec.baselines or not record.trial else None,
            partial(tasks.run_forked, forks),
        ),
        Schedule(setup.spec.checkpoint, whole),
    )
    return loop, restored


def _survey_order(described: task.Task) -> SurveyOrder:
    """A run that is counted in iterations may be over in a moment, as a check is."""
    spec = described.spec
    is_brief = spec.stop and spec.stop.iterations
    return SurveyOrder(
        env=described.env_spec,
        baselines=spec.baselines,
        evaluation=spec.evaluation,
        steps=0 if is_brief else described.expected_steps or 0,
        longest_s=2 if is_brief else 20,
    )


def _kept_snapshot(restored: Downloaded | None) -> EnvSnapshot | None:
    """Any change may have changed the spaces, which must then be found not to fit."""
    return EnvSnapshot.read(restored.folder) if restored and not restored.changed else None


def _on_a_runner(pool: Pool, crashes: Crashes, timeout_s: float, work: Callable[[], Any]) -> Any:
    while isinstance(answer := pool.call(work, timeout_s), Crash):
        crashes.add(answer, "the first runner", runners=1)
    return answer


def _join_ray(machine: host.Host, mailbox: Mailbox, preload: str) -> Any:
    mailbox.ask_for_ray()
    from spotrl_trainer.rollout.ray_cluster import RayCluster

    cluster = mailbox.folder / "cluster"
    while not cluster.exists():
        time.sleep(0.02)
    try:
        ray_private.connect(cluster.read_text(), machine.address)
    except Exception as error:
        raise MachineError(f"Ray did not start: {error}") from error
    return RayCluster(preload)
